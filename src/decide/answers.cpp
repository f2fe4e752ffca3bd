#include "decide/answers.h"

#include <algorithm>

#include "decide/answer_fields.h"
#include "decide/calibration.h"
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

// Appending skips the search for each key, and reserving the copies that growing would make.
struct JsonFields {
  explicit JsonFields(std::size_t room) { fields.reserve(room); }

  void add(std::string_view key, const auto& value) { fields.emplace_back(key, value); }
  void add(std::string_view key, JsonFields value) { fields.emplace_back(key, std::move(value.fields)); }

  Json::object_t fields;
};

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

Json answers_json(std::span<const Answer> answers) { return answers_by_name<JsonFields>(answers).fields; }

}  // namespace ratoon
