// Gold labels, as people write them in a column named after the question.
#pragma once

#include <map>

#include "bulk/bulk_row.h"
#include "evaluate/labelled.h"

namespace ratoon {

class GoldReader {
 public:
  explicit GoldReader(std::vector<Question> questions);

  // Rejects a row with a label that names no option. Returns false for one with no label at all.
  bool admit(BulkRow& row) const;

  // Adds a row that has its answers, or counts it as bad.
  void observe(const BulkRow& row, LabelledRun& run) const;

 private:
  // For each question, the index of the right option, or nothing where the cell is blank.
  std::vector<std::optional<int>> read(const Json& cells) const;
  std::optional<int> read_one(std::size_t index, const Json* cell) const;

  std::vector<Question> questions_;
  std::vector<std::map<std::string, int>> spellings_;  // folded; -1 where two options have one
};

}  // namespace ratoon
