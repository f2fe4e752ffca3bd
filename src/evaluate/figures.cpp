#include "evaluate/figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace ratoon {

std::string Measure::show(const Figures& figures) const {
  const std::optional<double>& figure = figures.*value;
  if (!figure) return "–";
  if (unit == Unit::share) return show_share(*figure);
  return unit == Unit::threshold ? show_probability(*figure) : fmt::format("{:.3f}", *figure);
}

Figures mean_of(std::span<const Figures> questions) {
  Figures mean;
  for (const Measure& measure : kMeasures) {
    double total = 0;
    int count = 0;
    for (const Figures& figures : questions) {
      if (!(figures.*measure.value)) continue;
      total += *(figures.*measure.value);
      ++count;
    }
    if (count > 0 && measure.unit != Measure::Unit::threshold) mean.*measure.value = total / count;
  }
  return mean;
}

std::string show_share(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string show_probability(double probability) {
  const double digits = probability < 1 ? std::ceil(-std::log10(1 - probability)) + 1 : 0;
  return fmt::format("{:.{}f}", probability, std::clamp(static_cast<int>(digits), 3, 8));
}

}  // namespace ratoon
