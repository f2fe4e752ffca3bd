#include "cli/dialogue.h"

#include <fmt/core.h>

#include <string>

#include "cli/input.h"
#include "cli/output.h"
#include "text/blank.h"

namespace ratoon {
namespace {

bool read_context(std::istream& input, std::string& context) {
  note("Type a context, then /run on a line of its own. /quit leaves.\n");
  while (const std::optional<std::string> line = read_line(input)) {
    if (is_command(*line, "/run")) {
      if (!context.empty()) return true;
      report("context: must not be blank; type it before /run");
    } else if (!context.empty() || !is_blank(*line)) {
      context += *line + "\n";
    }
  }
  return false;
}

bool read_prompts(std::istream& input, const Workflow& workflow, DecideRequest& request) {
  note("For each question, type new instructions, or nothing to keep the saved ones.\n");
  for (const Question& question : workflow.questions()) {
    note(fmt::format("{} [{}]: ", question.name(), question.instructions()));
    const std::optional<std::string> line = read_line(input);
    if (!line) return false;
    if (!is_blank(*line)) request.prompts[question.name()] = *line;
  }
  return true;
}

}  // namespace

std::optional<DecideRequest> ask_for_request(std::istream& input, const Workflow& workflow) {
  DecideRequest request;
  if (read_context(input, request.context) && read_prompts(input, workflow, request)) return request;
  if (!request.context.empty()) note("\nThe last request was not finished, so it did not run.\n");
  return std::nullopt;
}

}  // namespace ratoon
