#include "ratoon/workflow.h"

#include <set>
#include <utility>

#include "core/files.h"
#include "decide/names.h"
#include "decide/workflow_json.h"
#include "text/blank.h"
#include "text/field.h"

namespace ratoon {
namespace {

constexpr std::size_t kMaxQuestions = 1024;
constexpr std::size_t kMaxOptions = 255;

void check_options(const Question& question, const Field& criteria) {
  const std::vector<Criterion>& options = question.options();
  if (options.size() < 2 || options.size() > kMaxOptions) {
    criteria.reject("must have 2 to {} entries, got {}", kMaxOptions, options.size());
  }
  std::set<std::string_view> labels;
  for (std::size_t i = 0; i < options.size(); ++i) {
    const auto& [label, description] = options[i];
    const Field field = question.type() == QuestionType::score ? criteria[i] : criteria[label];
    field.require_utf8(label);
    if (is_blank(label)) field.reject("a label must not be blank");
    if (!labels.insert(label).second) field.reject("two options have this label");
    field.require_text(description);
  }
}

void check_questions(const std::vector<Question>& questions, const Field& all) {
  if (questions.empty() || questions.size() > kMaxQuestions) {
    all.reject("must have 1 to {} entries, got {}", kMaxQuestions, questions.size());
  }
  std::set<std::string_view> names;
  for (const Question& question : questions) {
    const Field field = all[question.name()];
    field.require_utf8(question.name());
    if (is_blank(question.name())) field.reject("a name must not be blank");
    if (!names.insert(question.name()).second) field.reject("two questions have this name");
    if (!question.instructions().empty()) field["instructions"].require_text(question.instructions());
    if (question.type() != QuestionType::noul) check_options(question, field["criteria"]);
  }
}

std::vector<Criterion> parse_options(const Json& criteria, const Field& field) {
  if (!criteria.is_object()) {
    field.reject("a choice takes an object of labels and their descriptions, got {}", excerpt(criteria));
  }
  std::vector<Criterion> options;
  for (const auto& [label, description] : criteria.items()) {
    options.push_back({label, field[label].string(description)});
  }
  return options;
}

std::vector<std::string> parse_levels(const Json& criteria, const Field& field) {
  if (!criteria.is_array()) {
    field.reject("a score takes an array of descriptions, lowest first, got {}", excerpt(criteria));
  }
  std::vector<std::string> levels;
  for (const Json& level : criteria) levels.push_back(field[levels.size()].string(level));
  return levels;
}

Question parse_question(const std::string& name, const Json& json, const Field& field) {
  field.require_object(json, {"type", "instructions", "criteria"});
  std::string instructions;
  if (json.contains("instructions")) {
    instructions = field["instructions"].string(json["instructions"]);
    field["instructions"].require_text(instructions);
  }

  const Json& type = field.member(json, "type");
  const Field criteria = field["criteria"];
  if (type == "choice") {
    return Question::choice(name, instructions, parse_options(field.member(json, "criteria"), criteria));
  }
  if (type == "score") {
    return Question::score(name, instructions, parse_levels(field.member(json, "criteria"), criteria));
  }
  if (type != "noul") field["type"].reject("must be choice, noul or score, got {}", excerpt(type));
  if (json.contains("criteria")) criteria.reject("a noul takes none, got {}", excerpt(json["criteria"]));
  return Question::noul(name, instructions);
}

}  // namespace

Question::Question(QuestionType type, std::string name, std::string instructions,
                   std::vector<Criterion> options)
    : type_(type),
      name_(std::move(name)),
      instructions_(std::move(instructions)),
      options_(std::move(options)) {}

Question Question::choice(std::string name, std::string instructions, std::vector<Criterion> options) {
  return {QuestionType::choice, std::move(name), std::move(instructions), std::move(options)};
}

Question Question::noul(std::string name, std::string instructions) {
  return {QuestionType::noul, std::move(name), std::move(instructions), {{"no", ""}, {"yes", ""}}};
}

Question Question::score(std::string name, std::string instructions, std::vector<std::string> levels) {
  std::vector<Criterion> options;
  options.reserve(levels.size());
  for (std::string& level : levels) options.push_back({std::to_string(options.size()), std::move(level)});
  return {QuestionType::score, std::move(name), std::move(instructions), std::move(options)};
}

Workflow::Workflow(std::vector<Question> questions, std::string source)
    : questions_(std::move(questions)), source_(std::move(source)) {
  check_questions(questions_, Field(source_)["questions"]);
}

Workflow Workflow::load(const std::filesystem::path& path) { return parse(read_text(path), path.string()); }

Workflow Workflow::parse(std::string_view json, std::string source) {
  const Field root(source);
  const Json file = parse_json(json, source);
  root.require_object(file);
  const Json& entries = root.member(file, "questions");
  const Field all = root["questions"];
  all.require_object(entries);
  std::vector<Question> questions;
  for (const auto& [name, question] : entries.items()) {
    questions.push_back(parse_question(name, question, all[name]));
  }

  Workflow workflow(std::move(questions), std::move(source));
  if (file.contains("context") && !file["context"].is_null()) {
    workflow.context_ = root["context"].string(file["context"]);
  }
  return workflow;
}

Json questions_json(std::span<const Question> questions) {
  Json all = Json::object();
  for (const Question& question : questions) {
    Json& json = all[question.name()] = {{"type", name_of(question.type())}};
    if (!question.instructions().empty()) json["instructions"] = question.instructions();
    for (const auto& [label, description] : question.options()) {
      if (question.type() == QuestionType::choice) json["criteria"][label] = description;
      if (question.type() == QuestionType::score) json["criteria"].push_back(description);
    }
  }
  return all;
}

}  // namespace ratoon
