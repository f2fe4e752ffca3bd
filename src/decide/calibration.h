#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "decide/provenance.h"
#include "ratoon/decide.h"

namespace ratoon {

// Corrects one question's probabilities p to softmax(log p / temperature + biases).
struct Correction {
  double temperature = 1;
  std::vector<double> biases;  // for each option
  // An answer whose probability is lower needs review. With none, every answer does.
  std::optional<double> threshold;

  std::vector<double> apply(std::span<const double> probabilities) const;
  // Also sets `needs_review`.
  void correct(Answer& answer) const;
};

inline constexpr std::string_view kCalibrationFormat = "ratoon-calibration";

// What `ratoon calibrate` writes.
class Calibration {
 public:
  Provenance provenance;
  Workflow workflow;
  std::vector<Correction> corrections;  // for each of its questions
  double target_error = 0;              // that the thresholds are for
  std::string input_digest;             // of the rows that it was fitted to
  std::vector<std::string> columns;     // that formed their contexts

  // Messages start with `source`, which becomes the workflow's.
  static Calibration parse(std::string_view text, const std::string& source);
  std::string to_json() const;

  const std::string& source() const { return workflow.source(); }

  // Throws InputError if it was made with anything else.
  void require_made_with(const Provenance& now) const { provenance.require_same(now, source()); }

  // Questions are matched by what the model sees, and then by name. Throws InputError if none is the same.
  const Correction& correction_for(const Question& question) const;
};

}  // namespace ratoon
