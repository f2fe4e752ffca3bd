#include "server/dialects/systemone_request.h"

#include <fmt/format.h>

#include "decide/calibration.h"
#include "decide/option_order.h"
#include "decide/wording.h"
#include "text/blank.h"
#include "text/field.h"

namespace ratoon {
namespace {

constexpr std::size_t kMaxQuestions = 1024;
constexpr std::size_t kMaxOptions = 255;
// Each question's prompt holds the state, so this bounds the time and memory that tokenizing takes.
constexpr std::size_t kMaxPromptBytes = std::size_t{32} << 20;
// Two copies of the text, and at worst a token of four bytes, in a list that may have doubled.
constexpr std::size_t kMemoryPerPromptByte = 10;
// For what the system message and the template add to each prompt.
constexpr std::size_t kWordingBytes = 512;
// For an option's letters and punctuation, and the lists that hold it.
constexpr std::size_t kOptionBytes = 32;

// A value of the body, which is null if it is absent, and the way to it. It must not outlive its parent.
class BodyPart {
 public:
  explicit BodyPart(const Json& body) : value_(&body) {}
  BodyPart(const BodyPart& parent, Json step, const Json* value)
      : parent_(&parent), step_(std::move(step)), value_(value) {}

  const Json& operator*() const {
    static const Json absent;
    return value_ == nullptr ? absent : *value_;
  }
  const Json* operator->() const { return &**this; }

  BodyPart operator[](const std::string& key) const {
    require((*this)->is_object(), "dict_type", "an object");
    const auto found = value_->find(key);
    return {*this, key, found == value_->end() ? nullptr : &*found};
  }

  [[noreturn]] void reject(std::string type, std::string_view rule) const {
    throw SchemaViolation(std::string(rule), std::move(type), location());
  }

  void require(bool holds, std::string_view type, std::string_view kind) const {
    if (value_ == nullptr && !holds) reject("missing", fmt::format("is required, and must be {}", kind));
    if (!holds) reject(std::string(type), fmt::format("must be {}, got {}", kind, excerpt(**this)));
  }

  void require_entries(std::size_t most) const {
    const std::size_t size = (*this)->size();
    if (size >= 1 && size <= most) return;
    reject(size == 0 ? "too_short" : "too_long",
           fmt::format("must have 1 to {} entries, got {}", most, size));
  }

 private:
  Json location() const {
    Json steps = parent_ == nullptr ? Json::array() : parent_->location();
    steps.push_back(step_);
    return steps;
  }

  const BodyPart* parent_ = nullptr;
  Json step_ = "body";
  const Json* value_;
};

// With a space after each comma and colon, as a request file's messages are shown.
void append_json(const Json& value, std::string& text) {
  if (!value.is_structured()) {
    text += value.dump();
    return;
  }
  text += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += ", ";
    if (value.is_object()) text += Json(item.key()).dump() + ": ";
    append_json(*item, text);
  }
  text += value.is_object() ? '}' : ']';
}

// What the model is shown of a string, an object or an array. Null and blank strings say nothing.
std::string text_of(const BodyPart& entry) {
  if (entry->is_null()) return "";
  if (entry->is_string())
    return is_blank(entry->get_ref<const std::string&>()) ? "" : entry->get<std::string>();
  entry.require(entry->is_structured(), "string_type", "a string, an object, an array or null");
  std::string text;
  append_json(*entry, text);
  return text;
}

std::string optional_string(const BodyPart& part) {
  part.require(part->is_null() || part->is_string(), "string_type", "a string");
  return part->is_null() ? "" : part->get<std::string>();
}

std::string instructions_of(const BodyPart& question, QuestionType type) {
  const std::string text = text_of(question["instructions"]);
  return text.empty() ? std::string(default_instructions(type)) : text;
}

Question read_noul(const std::string& id, const BodyPart& question) {
  const BodyPart criteria = question["criteria"];
  std::string if_true;
  std::string if_false;
  if (!criteria->is_null()) {
    if_true = text_of(criteria["true"]);
    if_false = text_of(criteria["false"]);
    for (const auto& [key, ignored] : criteria->items()) {
      if (key == "true" || key == "false") continue;
      criteria[key].reject("extra_forbidden", "the keys of a noul's criteria are true and false");
    }
  }
  if (if_true.empty() && if_false.empty() && text_of(question["instructions"]).empty()) {
    question["instructions"].reject("missing", "is required, unless the noul has criteria");
  }
  return Question::noul(id, with_meanings(instructions_of(question, QuestionType::noul), if_true, if_false));
}

Question read_choice(const std::string& id, const BodyPart& question) {
  const BodyPart criteria = question["criteria"];
  criteria.require(criteria->is_object(), "dict_type", "an object of labels and their descriptions");
  criteria.require_entries(kMaxOptions);
  std::vector<Criterion> options;
  for (const auto& [label, description] : criteria->items()) {
    options.push_back({label, text_of({criteria, label, &description})});
  }
  return Question::choice(id, instructions_of(question, QuestionType::choice), std::move(options));
}

Question read_score(const std::string& id, const BodyPart& question, Json& legend) {
  const BodyPart criteria = question["criteria"];
  criteria.require(criteria->is_array(), "list_type", "an array of descriptions, lowest first");
  criteria.require_entries(kMaxOptions);
  std::vector<std::string> levels;
  for (const Json& level : *criteria) {
    const std::string label = std::to_string(levels.size());
    levels.push_back(text_of({criteria, levels.size(), &level}));
    // The Python SDK refuses a null in a legend.
    legend[label] = level.is_null() ? Json(label) : level;
  }
  return Question::score(id, instructions_of(question, QuestionType::score), std::move(levels));
}

Question read_question(const std::string& id, const BodyPart& question, Json& legend) {
  if (id.empty()) question.reject("string_too_short", "a question's id must not be empty");
  const BodyPart type = question["type"];
  if (*type == "noul") return read_noul(id, question);
  if (*type == "choice") return read_choice(id, question);
  if (*type == "box")
    type.reject("union_tag_invalid", "a box question needs an image, and this server reads only text");
  type.require(*type == "score", "union_tag_invalid", "choice, noul or score");
  return read_score(id, question, legend);
}

void read_questions(const BodyPart& questions, SystemOneRequest& request) {
  questions.require(questions->is_object(), "dict_type", "an object of ids and their questions");
  questions.require_entries(kMaxQuestions);
  for (const auto& [id, question] : questions->items()) {
    request.query.questions.push_back(
        read_question(id, {questions, id, &question}, request.legends.emplace_back()));
  }
}

void take_questions(const Workflow& workflow, SystemOneRequest& request) {
  request.query.questions = workflow.questions();
  for (const Question& question : workflow.questions()) {
    Json& legend = request.legends.emplace_back();
    if (question.type() != QuestionType::score) continue;
    for (const auto& [label, description] : question.options()) legend[label] = description;
  }
}

DecideOptions options_for(const BodyPart& calibrate, DecideOptions options) {
  if (calibrate->is_null()) return options;
  calibrate.require(calibrate->is_boolean(), "bool_type", "true or false");
  if (!calibrate->get<bool>()) {
    options.calibration.reset();
  } else if (!options.calibration) {
    fail("calibrate: cannot be true, since this server was started without --calibration");
  }
  return options;
}

// The calibration's own message would name a file of the server's.
void require_calibrated(const Question& question, const Calibration& calibration) {
  try {
    calibration.correction_for(question);
  } catch (const InputError&) {
    fail(
        "question {} is not calibrated: no calibrated question has the same type, instructions and options "
        R"(in the same order (see GET /v1/workflow); "calibrate": false in the body asks for raw probabilities)",
        excerpt(question.name()));
  }
}

// Throws OverBudget.
std::size_t memory_for_prompts(const Query& query, const DecideOptions& options) {
  const std::size_t state = quoted_context(query.context).size();
  std::size_t bytes = 0;
  std::size_t wording = 0;
  for (const Question& question : query.questions) {
    std::size_t prompt = state + question.instructions().size();
    for (const auto& [label, description] : question.options()) prompt += label.size() + description.size();
    const std::size_t prompts = OptionOrder::count(question, options);
    bytes += prompts * prompt;
    wording += prompts * (kWordingBytes + question.options().size() * kOptionBytes);
  }
  if (bytes <= kMaxPromptBytes) return kMemoryPerPromptByte * (bytes + wording);
  fail<OverBudget>(
      "the {} questions, each with its copy of the state{}, come to {} bytes, over the limit of {}; "
      "ask fewer at a time",
      query.questions.size(), options.debias ? " in every order" : "", bytes, kMaxPromptBytes);
}

}  // namespace

SystemOneRequest read_systemone_request(const Json& body, const DecisionSetup& setup) {
  const BodyPart root(body);
  optional_string(root["model"]);
  const BodyPart assets = root["assets"];
  if (!assets->empty())
    assets.reject("extra_forbidden", "images are not supported: this server reads only text");
  const BodyPart state = root["state"];
  state.require(state->is_string() || state->is_structured(), "string_type",
                "a string, an object or an array");

  SystemOneRequest request{.options = options_for(root["calibrate"], setup.options),
                           .cache_salt = optional_string(root["cache_salt"])};
  request.query = {without_last_line_breaks(text_of(state)), {}, "body", "body"};
  if (const BodyPart questions = root["questions"]; setup.workflow && questions->is_null()) {
    take_questions(*setup.workflow, request);
  } else {
    read_questions(questions, request);
  }
  if (const auto& calibration = request.options.calibration) {
    for (const Question& question : request.query.questions) require_calibrated(question, *calibration);
  }
  request.memory = memory_for_prompts(request.query, request.options);
  return request;
}

}  // namespace ratoon
