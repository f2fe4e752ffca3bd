// The report's plots, as SVG elements that its style sheet colours. They hold no text of the user's.
#pragma once

#include <string>

#include "evaluate/assessment.h"

namespace ratoon {

// Accuracy against confidence, with the rows in each bin.
std::string reliability_plot(const Assessment& assessment);

// Error against the share automated, with the target and the thresholds marked. There must be rows.
std::string automation_plot(const Assessment& assessment, double target_error);

}  // namespace ratoon
