#include "evaluate/plots.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace ratoon {
namespace {

// Axes from 0 to 1 across, and from 0 to `top` upward.
class Plot {
 public:
  static constexpr double kLeft = 48, kRight = 344, kTop = 36, kBottom = 256;

  Plot(std::string_view across, std::string_view upward, double top) : top_(top) {
    svg_ = fmt::format(R"(<svg viewBox="0 0 364 298" role="img" aria-label="{} by {}">)", upward, across);
    for (int i = 0; i <= 5; ++i) {
      const double part = i / 5.0;
      line("grid", 0, part * top, 1, part * top);
      line("grid", part, 0, part, top);
      label("end", kLeft - 7, y(part * top) + 4, fmt::format("{:g}%", 100 * part * top));
      label("middle", x(part), kBottom + 17, fmt::format("{}%", 20 * i));
    }
    label("middle", x(0.5), kBottom + 36, across);
    svg_ += fmt::format(R"svg(<text class="middle" transform="translate(10 {}) rotate(-90)">{}</text>)svg",
                        y(top / 2), upward);
  }

  static double x(double value) { return kLeft + value * (kRight - kLeft); }
  double y(double value) const { return kBottom - std::min(value / top_, 1.0) * (kBottom - kTop); }

  void line(std::string_view style, double x1, double y1, double x2, double y2) {
    svg_ += fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", style, x(x1), y(y1), x(x2),
                        y(y2));
  }

  void curve(const std::vector<std::pair<double, double>>& points) {
    svg_ += R"(<polyline class="curve" points=")";
    for (const auto& [across, upward] : points) svg_ += fmt::format("{:.1f},{:.1f} ", x(across), y(upward));
    svg_ += R"("/>)";
  }

  void dot(std::string_view style, double across, double upward, double radius, std::string_view tip) {
    svg_ += fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{:.1f}"><title>{}</title></circle>)",
                        style, x(across), y(upward), radius, tip);
  }

  // Placed in the picture's own units.
  void label(std::string_view style, double left, double down, std::string_view text) {
    svg_ += fmt::format(R"(<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>)", style, left, down, text);
  }

  std::string finish() const { return svg_ + "</svg>"; }

 private:
  double top_;
  std::string svg_;
};

// Four characters at most, to fit over a bin.
std::string brief_count(int rows) {
  if (rows < 10'000) return std::to_string(rows);
  return rows < 999'500 ? fmt::format("{:.0f}k", rows / 1e3) : fmt::format("{:.1f}M", rows / 1e6);
}

// The first few rows can have any error, and are not allowed to flatten the rest.
double error_axis_top(const Assessment& assessment, double target_error) {
  double most = std::max(1.5 * target_error, assessment.figures.fitted_error.value_or(0));
  for (const Cutoff& cutoff : assessment.curve) {
    if (cutoff.rows >= assessment.rows / 20) most = std::max(most, cutoff.error());
  }
  for (const double top : {0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 0.75}) {
    if (most <= top) return top;
  }
  return 1;
}

}  // namespace

std::string reliability_plot(const Assessment& assessment) {
  Plot plot("Confidence", "Accuracy", 1);
  plot.line("ideal", 0, 0, 1, 1);
  plot.label("end", Plot::kLeft - 7, 16, "Rows");
  const auto bins = static_cast<double>(assessment.bins.size());
  for (std::size_t i = 0; i < assessment.bins.size(); ++i) {
    const auto& [rows, right, total_confidence] = assessment.bins[i];
    plot.label(rows > 0 ? "middle count" : "middle", Plot::x((static_cast<double>(i) + 0.5) / bins), 16,
               brief_count(rows));
    if (rows == 0) continue;
    const double confidence = total_confidence / rows, accuracy = static_cast<double>(right) / rows;
    plot.line("gap", confidence, confidence, confidence, accuracy);
    plot.dot("bin", confidence, accuracy, 2.5 + 7.5 * std::sqrt(static_cast<double>(rows) / assessment.rows),
             fmt::format("{} of {} right, at a mean confidence of {}", right, rows, show_share(confidence)));
  }
  return plot.finish();
}

std::string automation_plot(const Assessment& assessment, double target_error) {
  Plot plot("Share automated", "Error", error_axis_top(assessment, target_error));
  plot.line("ideal", 0, target_error, 1, target_error);
  std::vector<std::pair<double, double>> points;
  points.reserve(assessment.curve.size());
  for (const Cutoff& cutoff : assessment.curve) {
    points.emplace_back(static_cast<double>(cutoff.rows) / assessment.rows, cutoff.error());
  }
  plot.curve(points);
  plot.dot("bin", 1, points.back().second, 2.5,
           fmt::format("All rows: {} wrong", show_share(points.back().second)));

  const auto mark = [&](std::string_view style, double left, std::string_view name,
                        std::optional<double> threshold, std::optional<double> share,
                        std::optional<double> error) {
    plot.label(style, left, 16,
               fmt::format("{} {}", name, threshold ? show_probability(*threshold) : "none"));
    if (!error) return;
    plot.dot(style, *share, *error, style == "best" ? 6.5 : 4.5,
             fmt::format("{} automated, {} of them wrong", show_share(*share), show_share(*error)));
  };
  const Figures& figures = assessment.figures;
  mark("best", Plot::kLeft, "○ Best threshold:", figures.best_threshold, figures.best_share,
       figures.best_error);
  if (figures.fitted_share) {
    mark("fitted", Plot::x(0.62), "● Fitted:", figures.fitted_threshold, figures.fitted_share,
         figures.fitted_error);
  }
  return plot.finish();
}

}  // namespace ratoon
