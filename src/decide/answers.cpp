#include "decide/answers.h"

#include <algorithm>

#include "decide/calibration.h"
#include "decide/names.h"
#include "decide/option_order.h"

namespace ratoon {
namespace {

Answer mean_answer(const Question& question, std::span<const Scores> branches) {
  Answer answer{question, std::vector<double>(question.options().size())};
  const auto count = static_cast<double>(branches.size());
  for (const auto& [probabilities, label_mass] : branches) {
    for (std::size_t i = 0; i < probabilities.size(); ++i)
      answer.probabilities[i] += probabilities[i] / count;
    if (label_mass) answer.label_mass = std::min(answer.label_mass.value_or(0) + *label_mass / count, 1.0);
  }
  return answer;
}

Json answer_json(const Answer& answer) {
  const std::vector<Criterion>& options = answer.question.options();
  Json json = {{"type", name_of(answer.question.type())}};
  // Appending skips the search for each key.
  Json::object_t probabilities;
  probabilities.reserve(options.size());
  for (std::size_t i = 0; i < options.size(); ++i) {
    probabilities.emplace_back(options[i].label, answer.probabilities.at(i));
  }
  json["probabilities"] = std::move(probabilities);
  switch (answer.question.type()) {
    case QuestionType::choice:
      json["choice"] = answer.choice();
      json["selected_probability"] = answer.probabilities[answer.selected()];
      break;
    case QuestionType::noul: json["noul"] = answer.noul(); break;
    case QuestionType::score:
      json["score"] = answer.score();
      for (const auto& [label, description] : options) json["legend"][label] = description;
      break;
  }
  if (answer.label_mass) json["label_mass"] = *answer.label_mass;
  if (answer.needs_review) json["needs_review"] = *answer.needs_review;
  return json;
}

}  // namespace

std::vector<Answer> answers_of(std::span<const Question> questions, std::span<const Scores> scores,
                               const DecideOptions& options) {
  std::vector<Answer> answers;
  answers.reserve(questions.size());
  for (const Question& question : questions) {
    const int branches = OptionOrder::count(question, options);
    Answer& answer = answers.emplace_back(mean_answer(question, scores.first(branches)));
    scores = scores.subspan(branches);
    if (options.calibration) options.calibration->correction_for(question).correct(answer);
  }
  return answers;
}

std::string_view probability_status(std::span<const ScoringTask> tasks, const DecideOptions& options) {
  const bool sequences =
      std::ranges::any_of(tasks, [](const ScoringTask& task) { return longest_candidate(task) > 1; });
  const std::string_view raw =
      sequences ? "uncalibrated_candidate_sequence_probabilities" : "uncalibrated_answer_token_probabilities";
  return options.calibration ? once_calibrated(raw) : raw;
}

std::string_view once_calibrated(std::string_view raw_status) {
  return raw_status.substr(raw_status.starts_with("un") ? 2 : 0);
}

Json answers_json(std::span<const Answer> answers) {
  Json json = Json::object();
  for (const Answer& answer : answers) json[answer.question.name()] = answer_json(answer);
  return json;
}

}  // namespace ratoon
