#include "ratoon/decision.h"

#include <algorithm>

#include "core/error.h"
#include "core/json.h"
#include "decide/answers.h"
#include "decide/names.h"

namespace ratoon {
namespace {

void require_type(const Question& question, QuestionType type) {
  if (question.type() == type) return;
  fail(R"(question "{}" is a {}, not a {})", question.name(), name_of(question.type()), name_of(type));
}

}  // namespace

std::size_t Answer::selected() const {
  return static_cast<std::size_t>(std::ranges::max_element(probabilities) - probabilities.begin());
}

const std::string& Answer::choice() const { return question.options().at(selected()).label; }

double Answer::probability(std::string_view label) const {
  const std::vector<Criterion>& options = question.options();
  const auto option = std::ranges::find(options, label, &Criterion::label);
  if (option == options.end()) fail(R"(question "{}" has no option "{}")", question.name(), label);
  return probabilities.at(option - options.begin());
}

double Answer::noul() const {
  require_type(question, QuestionType::noul);
  return probability("yes");
}

double Answer::score() const {
  require_type(question, QuestionType::score);
  double expected = 0;
  for (std::size_t i = 0; i < probabilities.size(); ++i)
    expected += static_cast<double>(i) * probabilities[i];
  return expected;
}

const Answer& Decision::answer(std::string_view name) const {
  const auto found =
      std::ranges::find_if(answers, [&](const Answer& a) { return a.question.name() == name; });
  if (found == answers.end()) fail(R"(the decision has no question "{}")", name);
  return *found;
}

std::string Decision::to_json(int indent) const {
  Json json = {{"model", model}, {"answers", answers_json(answers)}};
  json["probability_status"] = probability_status;
  json["metadata"] = parse_json(metadata, "metadata");
  // A model's folder may have a name that is not UTF-8.
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ratoon
