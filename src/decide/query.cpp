#include "decide/query.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "text/field.h"

namespace ratoon {
namespace {

constexpr auto kRoles = std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool"});

std::string context_of(const DecideRequest& request, const Field& root) {
  std::string context = without_last_line_breaks(request.context);
  if (request.messages.empty()) {
    root["context"].require_text(context);
    return context;
  }

  root["context"].require_utf8(context);
  std::vector<std::string> turns;
  for (const auto& [role, content] : request.messages) {
    const Field field = root["messages"][turns.size()];
    if (std::ranges::find(kRoles, role) == kRoles.end()) {
      field["role"].reject("must be one of {}, got {}", fmt::join(kRoles, ", "), excerpt(role));
    }
    field["content"].require_utf8(content);
    turns.push_back(fmt::format(R"({{"role": "{}", "content": {}}})", role, Json(content).dump()));
  }
  return fmt::format(R"({{"context": {}, "messages": [{}]}})", Json(context).dump(), fmt::join(turns, ", "));
}

Question reworded(const Question& question, const std::string& instructions) {
  if (question.type() == QuestionType::noul) return Question::noul(question.name(), instructions);
  if (question.type() == QuestionType::choice) {
    return Question::choice(question.name(), instructions, question.options());
  }
  std::vector<std::string> levels(question.options().size());
  std::ranges::transform(question.options(), levels.begin(), &Criterion::description);
  return Question::score(question.name(), instructions, std::move(levels));
}

std::vector<Question> questions_of(const Workflow& workflow, const DecideRequest& request,
                                   const Field& root) {
  std::vector<Question> questions = workflow.questions();
  if (request.prompt) {
    const Field field = root["prompt"];
    if (!request.prompts.empty()) field.reject("cannot be given together with prompts");
    if (questions.size() != 1) {
      field.reject("needs a workflow of one question, but {} has {}; name each in a request's prompts",
                   workflow.source(), questions.size());
    }
    field.require_text(*request.prompt);
    questions[0] = reworded(questions[0], *request.prompt);
  }
  for (const auto& [name, instructions] : request.prompts) {
    const Field field = root["prompts"][name];
    const auto question = std::ranges::find(questions, name, &Question::name);
    if (question == questions.end()) field.reject("{} has no question of this name", workflow.source());
    field.require_text(instructions);
    *question = reworded(*question, instructions);
  }
  for (const Question& question : questions) {
    if (question.instructions().empty()) {
      Field(workflow.source())["questions"][question.name()]["instructions"].reject(
          "is required, unless the request supplies a prompt for this question");
    }
  }
  return questions;
}

}  // namespace

std::string without_last_line_breaks(std::string_view context) {
  return std::string(context.substr(0, context.find_last_not_of("\r\n") + 1));
}

Query make_query(const Workflow& workflow, const DecideRequest& request, const RequestSource& source) {
  return {context_of(request, Field(source.context)), questions_of(workflow, request, Field(source.prompts)),
          source.context, workflow.source()};
}

}  // namespace ratoon
