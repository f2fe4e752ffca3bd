#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ratoon/workflow.h"

namespace ratoon {

/// The model's answer to one question.
struct Answer {
  Question question;
  std::vector<double> probabilities;  ///< One for each of the question's options. They sum to 1.
  /// How much of the model's probability fell on the allowed answers, if DecideOptions asked for it.
  std::optional<double> label_mass;
  /// With a calibration: whether the answer is less sure than its question's threshold.
  std::optional<bool> needs_review;

  /// The index of the most probable option; the first, if several tie.
  std::size_t selected() const;
  /// That option's label.
  const std::string& choice() const;
  /// The probability of the option with this label. Throws InputError if there is none.
  double probability(std::string_view label) const;
  /// The probability of "yes". Throws InputError unless the question is a noul.
  double noul() const;
  /// The expected level, counting from 0. Throws InputError unless the question is a score.
  double score() const;
};

/// The result of one request.
struct Decision {
  std::string model;
  std::vector<Answer> answers;     ///< In the workflow's order.
  std::string probability_status;  ///< What kind of numbers the probabilities are.
  std::string metadata = "{}";     ///< A JSON object that says what ran. Later versions may add keys.

  /// Throws InputError if no question has this name.
  const Answer& answer(std::string_view name) const;

  /// The result as `ratoon decide` prints it. A negative `indent` gives one line.
  std::string to_json(int indent = 2) const;
};

}  // namespace ratoon
