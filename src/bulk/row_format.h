// How finished rows are written.
#pragma once

#include "bulk/bulk_row.h"
#include "ratoon/decide.h"

namespace ratoon {

std::string json_line(const BulkRow& row, std::string_view probability_status);

// The input's columns, then each question's.
class ResultTable {
 public:
  ResultTable(const TableReader& input, std::span<const Question> questions, const DecideOptions& options,
              bool truncate, char delimiter);

  const std::string& header() const { return header_; }
  std::string record(const BulkRow& row) const;

 private:
  struct Column {
    std::string name;
    std::function<Json(const BulkRow&)> value;
  };

  void add(std::string name, std::function<Json(const BulkRow&)> value);
  void add_question(std::size_t index, const Question& question, const DecideOptions& options);

  std::vector<std::string> inputs_;
  char delimiter_;
  std::vector<Column> columns_;
  std::string header_;
};

}  // namespace ratoon
