#include "evaluate/summary.h"

#include <fmt/core.h>

#include <algorithm>

#include "text/unicode.h"

namespace ratoon {
namespace {

constexpr double kFlatTemperature = 100;

// Few enough for a terminal's width.
std::vector<const Measure*> summary_measures(const Findings& findings) {
  std::vector keys = {&Figures::accuracy, &Figures::majority_accuracy, &Figures::macro_f1,
                      &Figures::calibration_error};
  if (!findings.is_fit()) keys.push_back(&Figures::brier);
  if (!findings.is_fit() && findings.mean(&QuestionFindings::result).auroc) keys.push_back(&Figures::auroc);
  if (findings.is_calibrated()) {
    keys.insert(keys.end(), {&Figures::fitted_share, &Figures::fitted_error, &Figures::fitted_threshold});
  } else {
    keys.insert(keys.end(), {&Figures::best_share, &Figures::best_threshold});
  }
  std::vector<const Measure*> measures;
  for (const Measure& measure : kMeasures) {
    if (std::ranges::find(keys, measure.value) != keys.end()) measures.push_back(&measure);
  }
  return measures;
}

std::string count_of_rows(std::int64_t rows, std::string_view kind) {
  return fmt::format("{} {} row{}", rows, kind, rows == 1 ? "" : "s");
}

}  // namespace

FigureCell figure_cell(const Findings& findings, const Measure& measure, const Figures& before,
                       const Figures& result) {
  const bool compared =
      findings.is_fit() && !measure.needs_calibration && measure.value != &Figures::majority_accuracy;
  return {compared ? measure.show(before) : "", measure.show(result)};
}

SummaryTable summary_table(const Findings& findings) {
  const std::vector<const Measure*> measures = summary_measures(findings);
  SummaryTable table{.titles = {"Rows"}};
  for (const Measure* measure : measures) table.titles.push_back(measure->title);
  const auto add = [&](const std::string& name, const std::string& rows, const Figures& before,
                       const Figures& result) {
    table.lines.push_back({name, {{.value = rows}}});
    for (const Measure* measure : measures) {
      table.lines.back().cells.push_back(figure_cell(findings, *measure, before, result));
    }
  };
  for (std::size_t i = 0; i < findings.questions.size(); ++i) {
    const QuestionFindings& found = findings.questions[i];
    add(findings.run.questions[i].name(), std::to_string(found.result.rows), found.before.figures,
        found.result.figures);
  }
  if (findings.questions.size() > 1) {
    add("Mean", "", findings.mean(&QuestionFindings::before), findings.mean(&QuestionFindings::result));
  }
  return table;
}

std::string rows_sentence(const Findings& findings) {
  const LabelledRun& run = findings.run;
  std::string text =
      findings.is_fit()
          ? fmt::format("Fitted to {} rows. The figures are of the {} held out, before → after.",
                        findings.fitted_rows(), *findings.held_out_rows)
          : fmt::format("The figures are of {}.", count_of_rows(std::ssize(run.rows), "labelled"));
  if (run.bad_rows > 0) text += fmt::format(" Left out: {}.", count_of_rows(run.bad_rows, "bad"));
  return text;
}

std::vector<std::string> threshold_notes(const Findings& findings) {
  std::vector<std::string> notes;
  if (findings.is_calibrated()) {
    notes.push_back(
        fmt::format("A fitted threshold is meant to leave at most {:g}% of the automated rows wrong.",
                    100 * *findings.fitted_target));
    if (findings.target_error != *findings.fitted_target) {
      notes.push_back(fmt::format("For {:g}%, calibrate again: here that moves only the best threshold.",
                                  100 * findings.target_error));
    }
    const auto lacks = [](const QuestionFindings& found) { return !found.result.figures.fitted_threshold; };
    if (std::ranges::any_of(findings.questions, lacks)) {
      notes.emplace_back("Where the rows could not vouch for one, every answer needs review.");
    }
  } else {
    notes.push_back(
        fmt::format("The best threshold automates the most rows with at most {:g}% of them wrong.",
                    100 * findings.target_error));
    notes.emplace_back(
        "It is optimistic, being chosen on the rows that measure it. Calibrate to get one for new rows.");
  }
  for (std::size_t i = 0; i < findings.questions.size(); ++i) {
    if (findings.questions[i].temperature < kFlatTemperature) continue;
    notes.push_back(
        fmt::format("The model told nothing about {}: its answers follow the labels' frequencies.",
                    without_controls(findings.run.questions[i].name(), "")));
  }
  const auto is_lopsided = [&](const QuestionFindings& found) { return findings.is_lopsided(found); };
  if (std::ranges::any_of(findings.questions, is_lopsided)) {
    notes.push_back(fmt::format(
        "Where majority accuracy is {:g}% or more, a constant answer meets the target: look at F1.",
        100 * (1 - findings.target_error)));
  }
  return notes;
}

std::string without_controls(std::string_view bytes, std::string_view kept) {
  const std::string text = repair_utf8(bytes);
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    result += control && kept.find(text[at]) == std::string_view::npos ? "\uFFFD" : text.substr(at, size);
    at += size;
  }
  return result;
}

}  // namespace ratoon
