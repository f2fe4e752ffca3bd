// What the terminal's table and the top of the report both say.
#pragma once

#include <string>
#include <vector>

#include "evaluate/findings.h"

namespace ratoon {

struct FigureCell {
  std::string before;  // empty unless a fit can change the figure
  std::string value;
};

FigureCell figure_cell(const Findings& findings, const Measure& measure, const Figures& before,
                       const Figures& result);

struct SummaryLine {
  std::string name;  // which is the user's text
  std::vector<FigureCell> cells;
};

struct SummaryTable {
  std::vector<std::string_view> titles;  // of the cells
  std::vector<SummaryLine> lines;        // for each question, and then the mean if there are several
};

SummaryTable summary_table(const Findings& findings);

// Which rows the figures are of.
std::string rows_sentence(const Findings& findings);

// How far the thresholds can be trusted, in sentences.
std::vector<std::string> threshold_notes(const Findings& findings);

// A user's bytes as UTF-8, with U+FFFD for each control character that is not among `kept`.
std::string without_controls(std::string_view bytes, std::string_view kept = "");

}  // namespace ratoon
