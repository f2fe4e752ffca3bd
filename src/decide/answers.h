// From the scores of a request's branches to its answers.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "decide/scoring.h"

namespace ratoon {

// Averages each question's branches, then applies the calibration.
std::vector<Answer> answers_of(std::span<const Question> questions, std::span<const Scores> scores,
                               const DecideOptions& options);

std::string_view probability_status(std::span<const ScoringTask> tasks, const DecideOptions& options);
std::string_view once_calibrated(std::string_view raw_status);

// The "answers" of a result.
Json answers_json(std::span<const Answer> answers);

}  // namespace ratoon
