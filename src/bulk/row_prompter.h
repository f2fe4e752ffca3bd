#pragma once

#include "bulk/bulk_row.h"
#include "decide/prompter.h"

namespace ratoon {

// Turns rows into tasks, for one workflow.
class RowPrompter {
 public:
  // Throws InputError if the questions cannot be put to the model.
  RowPrompter(Prompter prompter, std::span<const Question> questions, const std::string& source,
              const DecideOptions& options, bool truncate);

  // Throws InputError if that leaves no room for a context.
  void set_max_context(int max_context);

  // For each branch, the tokens that it starts with whatever the context.
  const std::vector<std::vector<Token>>& stems() const { return stems_; }
  const std::string& probability_status() const { return status_; }
  // About how much memory a row takes once it has its tasks.
  std::size_t bytes_of(const BulkRow& row) const;

  // The tasks of each row; none if it is bad. A row that is too long is cut or rejected.
  std::vector<std::vector<ScoringTask>> prepare(std::span<BulkRow> rows) const;

 private:
  int longest_prompt(std::string_view context) const;
  void cut(BulkRow& row, int limit) const;
  std::vector<ScoringTask> prepare_alone(BulkRow& row) const;

  Prompter prompter_;
  DecideOptions options_;
  bool truncate_;
  std::string source_;
  std::vector<BranchForm> forms_;
  std::vector<std::vector<Token>> stems_;
  std::string status_;
  std::size_t longest_form_ = 0;
  int least_tokens_ = 0;  // of that form
  std::size_t fixed_bytes_ = 0;
  int limit_ = 0;
};

}  // namespace ratoon
