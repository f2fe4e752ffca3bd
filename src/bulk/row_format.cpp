#include "bulk/row_format.h"

#include <fmt/format.h>

#include <algorithm>

#include "decide/answers.h"
#include "table/csv_writer.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

// The cells that the table has no column for.
Json other_cells(const BulkRow& row, std::span<const std::string> columns) {
  Json others;
  for (const auto& [name, value] : row.cells.items()) {
    if (std::ranges::find(columns, name) == columns.end()) others[name] = value;
  }
  return others;
}

bool needs_review(const Answer& answer) { return answer.needs_review.value_or(true); }

bool any_needs_review(const BulkRow& row) {
  return !row.error.empty() || std::ranges::any_of(row.answers, needs_review);
}

}  // namespace

std::string json_line(const BulkRow& row, std::string_view probability_status) {
  Json line = {{"row", row.number}};
  if (row.error.empty()) {
    line["answers"] = answers_json(row.answers);
    line["probability_status"] = probability_status;
  } else {
    line["error"] = row.error;
  }
  if (row.truncated) line["truncated"] = true;
  line["input"] = row.cells;
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

ResultTable::ResultTable(const TableReader& input, std::span<const Question> questions,
                         const DecideOptions& options, bool truncate, char delimiter)
    : inputs_(input.columns()), delimiter_(delimiter) {
  add("row", [](const BulkRow& row) { return row.number; });
  for (const std::string& name : inputs_) {
    columns_.push_back({name, [name](const BulkRow& row) { return row.cells.value(name, Json()); }});
  }
  // In a table only a bad row has others, and they follow its error.
  const bool keys_vary = input.is_json_lines();
  if (keys_vary)
    add("other_fields", [names = inputs_](const BulkRow& row) { return other_cells(row, names); });
  for (std::size_t i = 0; i < questions.size(); ++i) add_question(i, questions[i], options);
  if (options.calibration) add("needs_review", any_needs_review);
  if (truncate) add("truncated", [](const BulkRow& row) { return row.truncated; });
  add("error", [keys_vary, names = inputs_](const BulkRow& row) {
    const Json others = keys_vary || row.error.empty() ? Json() : other_cells(row, names);
    return repair_utf8(others.is_null() ? row.error
                                        : fmt::format("{}; it also has {}", row.error, others.dump()));
  });

  std::vector<Json> names;
  names.reserve(columns_.size());
  for (const Column& column : columns_) names.emplace_back(column.name);
  header_ = std::string(kByteOrderMark) + csv_record(names, delimiter_);
}

void ResultTable::add(std::string name, std::function<Json(const BulkRow&)> value) {
  const auto is_same = [&](const std::string& other) { return folded(other) == folded(name); };
  while (std::ranges::any_of(inputs_, is_same) || std::ranges::any_of(columns_, is_same, &Column::name)) {
    name.insert(0, "ratoon_");
  }
  columns_.push_back({std::move(name), std::move(value)});
}

void ResultTable::add_question(std::size_t index, const Question& question, const DecideOptions& options) {
  const auto add_part = [&](std::string_view part, auto value) {
    add(fmt::format("{}_{}", question.name(), part), [index, value](const BulkRow& row) {
      return row.answers.empty() ? Json() : Json(value(row.answers[index]));
    });
  };
  add_part("answer", [](const Answer& answer) { return answer.choice(); });
  add_part("probability", [](const Answer& answer) { return answer.probabilities[answer.selected()]; });
  if (question.type() == QuestionType::noul) add_part("noul", std::mem_fn(&Answer::noul));
  if (question.type() == QuestionType::score) add_part("score", std::mem_fn(&Answer::score));
  if (options.label_mass)
    add_part("label_mass", [](const Answer& answer) { return answer.label_mass.value_or(0); });
  if (options.calibration) add_part("needs_review", needs_review);
}

std::string ResultTable::record(const BulkRow& row) const {
  std::vector<Json> cells;
  cells.reserve(columns_.size());
  for (const Column& column : columns_) cells.push_back(column.value(row));
  return csv_record(cells, delimiter_);
}

}  // namespace ratoon
