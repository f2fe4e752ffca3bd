// The numbers that are reported for a question, and how each is named and shown.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ratoon {

// Each is absent where it does not apply, or the rows do not define it.
struct Figures {
  std::optional<double> accuracy, majority_accuracy, macro_f1;
  std::optional<double> auroc, yes_f1;        // of a noul
  std::optional<double> mean_absolute_error;  // of a score
  std::optional<double> brier, log_loss, calibration_error;
  std::optional<double> best_share, best_error, best_threshold;        // the best on these rows
  std::optional<double> fitted_share, fitted_error, fitted_threshold;  // by a calibration's threshold
};

struct Measure {
  enum class Unit { share, number, threshold };

  std::optional<double> Figures::* value;
  std::string_view key;  // in JSON
  std::string_view title;
  Unit unit = Unit::number;
  bool needs_calibration = false;

  // A dash where it is absent.
  std::string show(const Figures& figures) const;
};

inline constexpr auto kMeasures = std::to_array<Measure>({
    {&Figures::accuracy, "accuracy", "Accuracy", Measure::Unit::share},
    {&Figures::majority_accuracy, "majority_accuracy", "Majority accuracy", Measure::Unit::share},
    {&Figures::macro_f1, "macro_f1", "Macro F1"},
    {&Figures::auroc, "auroc", "AUROC"},
    {&Figures::yes_f1, "yes_f1", "F1 of yes"},
    {&Figures::mean_absolute_error, "mean_absolute_error", "Mean absolute error"},
    {&Figures::brier, "brier", "Brier score"},
    {&Figures::log_loss, "log_loss", "Log loss"},
    {&Figures::calibration_error, "calibration_error", "Calibration error"},
    {&Figures::best_share, "best_share", "Automated at best", Measure::Unit::share},
    {&Figures::best_error, "best_error", "Error at best", Measure::Unit::share},
    {&Figures::best_threshold, "best_threshold", "Best threshold", Measure::Unit::threshold},
    {&Figures::fitted_share, "fitted_share", "Automated as fitted", Measure::Unit::share, true},
    {&Figures::fitted_error, "fitted_error", "Error as fitted", Measure::Unit::share, true},
    {&Figures::fitted_threshold, "fitted_threshold", "Fitted threshold", Measure::Unit::threshold, true},
});

// Each figure's mean over the questions that have it. Thresholds have none.
Figures mean_of(std::span<const Figures> questions);

std::string show_share(double share);
// With more digits near 1, where raw probabilities crowd.
std::string show_probability(double probability);

}  // namespace ratoon
