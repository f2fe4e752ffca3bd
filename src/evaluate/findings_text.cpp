#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "evaluate/summary.h"

namespace ratoon {
namespace {

// A longer name pushes only its own line out.
constexpr std::size_t kWidestColumn = 40;

using TextLine = std::vector<std::string>;

// In a terminal's columns, as fmt counts them when it pads.
std::size_t shown_width(const std::string& text) {
  return kWidestColumn - (fmt::formatted_size("{:<{}}", text, kWidestColumn) - text.size());
}

// Two lines, so that a column is no wider than its figures need.
std::vector<TextLine> title_lines(const SummaryTable& table) {
  std::vector<TextLine> lines = {{""}, {"Question"}};
  for (const std::string_view title : table.titles) {
    const std::size_t space = title.find(' ');
    const bool broken = space != std::string_view::npos;
    lines[0].emplace_back(broken ? title.substr(0, space) : "");
    lines[1].emplace_back(broken ? title.substr(space + 1) : title);
  }
  return lines;
}

}  // namespace

std::string findings_text(const Findings& findings) {
  const SummaryTable table = summary_table(findings);
  std::vector<TextLine> lines = title_lines(table);
  for (const auto& [name, cells] : table.lines) {
    TextLine line = {without_controls(name)};
    for (const auto& [before, value] : cells) {
      line.push_back(before.empty() ? value : fmt::format("{} → {:>5}", before, value));
    }
    lines.push_back(std::move(line));
  }
  std::vector<std::size_t> widths(table.titles.size() + 1);
  for (const TextLine& line : lines) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], shown_width(line[i]));
  }

  std::string text;
  for (const TextLine& line : lines) {
    text += fmt::format("{:<{}}", line[0], widths[0]);
    for (std::size_t i = 1; i < widths.size(); ++i) text += fmt::format("  {:>{}}", line[i], widths[i]);
    text += '\n';
  }
  return fmt::format("{}\n{}\n{}\n", text, rows_sentence(findings),
                     fmt::join(threshold_notes(findings), "\n"));
}

}  // namespace ratoon
