#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ratoon/decision.h"
#include "table/table_reader.h"

namespace ratoon {

// A row on its way from the input to the output. Once it has an error, the later steps pass it on untouched.
struct BulkRow : TableRow {
  std::string context;
  bool truncated = false;
  std::vector<Answer> answers;

  bool is_from_file() const { return line > 0; }
  void reject(std::string_view why) {
    error = (is_from_file() ? "line " + std::to_string(line) + ": " : "") + std::string(why);
  }
};

struct Tally {
  std::int64_t rows = 0;
  std::int64_t bad = 0;
  std::int64_t truncated = 0;

  void count(const BulkRow& row) {
    ++rows;
    bad += static_cast<int>(!row.error.empty());
    truncated += static_cast<int>(row.truncated);
  }
};

}  // namespace ratoon
