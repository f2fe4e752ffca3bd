// Gold labels, as people write them in a column named after the question.
#pragma once

#include <map>

#include "bulk/bulk_row.h"
#include "evaluate/labelled.h"

namespace ratoon {

class GoldReader {
 public:
  explicit GoldReader(std::vector<Question> questions);

  // For each question, the index of the right option, or nothing where the cell is blank. Throws InputError
  // for a cell that names no option.
  std::vector<std::optional<int>> read(const Json& cells) const;

  // Adds a row that has its answers, or counts it as bad.
  void observe(const BulkRow& row, LabelledRun& run) const;

 private:
  std::optional<int> read_one(std::size_t question, const Json* cell) const;

  std::vector<Question> questions_;
  std::vector<std::map<std::string, int>> spellings_;  // folded; -1 where two options have one
};

}  // namespace ratoon
