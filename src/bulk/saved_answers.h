#pragma once

#include "bulk/bulk_row.h"
#include "bulk/run_identity.h"

namespace ratoon {

// Reads back the JSON Lines that `decide --batch --output` wrote, so that the model need not run again.
class SavedAnswers {
 public:
  // Throws InputError unless the file holds raw answers to these questions.
  SavedAnswers(const std::string& file, std::vector<Question> questions);

  const RunIdentity& identity() const { return identity_; }
  // Of the rows so far.
  const std::string& probability_status() const { return status_; }

  // As it was when it was written.
  std::optional<BulkRow> next();

 private:
  void restore(const Json& line, BulkRow& row);

  std::vector<Question> questions_;
  RunIdentity identity_;
  TableReader lines_;
  std::string status_;
};

}  // namespace ratoon
