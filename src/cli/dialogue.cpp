#include "cli/dialogue.h"

#include <fmt/core.h>

#include <string>

#include "cli/output.h"
#include "text/blank.h"

namespace ratoon {
namespace {

enum class Entered { done, dropped, ended };

Entered read_context(LineReader& input, std::string& context) {
  note(kDialogueHelp);
  while (const std::optional<Line> line = input.read("")) {
    if (line->dropped) return Entered::dropped;
    if (is_command(line->text, "/run")) {
      if (!context.empty()) return Entered::done;
      report("context: must not be blank; type it before /run");
    } else if (!context.empty() || !is_blank(line->text)) {
      context += line->text + "\n";
    }
  }
  return Entered::ended;
}

Entered read_prompts(LineReader& input, const Workflow& workflow, DecideRequest& request) {
  note("For each question, type new instructions, or nothing to keep the saved ones.\n");
  for (const Question& question : workflow.questions()) {
    const std::optional<Line> line =
        input.read(fmt::format("{} [{}]: ", question.name(), question.instructions()));
    if (!line) return Entered::ended;
    if (line->dropped) return Entered::dropped;
    if (!is_blank(line->text)) request.prompts[question.name()] = line->text;
  }
  return Entered::done;
}

}  // namespace

std::optional<DecideRequest> ask_for_request(LineReader& input, const Workflow& workflow) {
  while (true) {
    DecideRequest request;
    Entered outcome = read_context(input, request.context);
    if (outcome == Entered::done) outcome = read_prompts(input, workflow, request);
    if (outcome == Entered::done) return request;
    if (!request.context.empty()) note("\nThe last request was not finished, so it did not run.\n");
    if (outcome == Entered::ended) return std::nullopt;
  }
}

}  // namespace ratoon
