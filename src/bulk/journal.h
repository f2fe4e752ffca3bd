#pragma once

#include <chrono>
#include <filesystem>

#include "bulk/row_source.h"
#include "bulk/run_identity.h"
#include "core/open_file.h"

namespace ratoon {

// An output file, and beside it a record of how much of it is known to be on the disk. A run that continues
// cuts the file back to there, so it does not matter where the last one was stopped.
class Journal {
 public:
  // Changes nothing yet. Throws InputError if the output cannot be continued as asked, or is that of an
  // unfinished run and `resume` is not asked for. Otherwise reads `source` past the rows that are done.
  Journal(std::filesystem::path output, RunIdentity identity, bool resume, RowSource& source);

  const Tally& tally() const { return tally_; }
  bool is_finished() const { return finished_; }

  // From here on the output is this run's.
  void begin(std::string_view header);
  void append(std::string_view text, std::span<const BulkRow> rows);
  // Throws InputError if the rows were not those that the input had at the start.
  void finish();

 private:
  void open_output();
  void check_replaceable(const Json& record, const RunIdentity& old, const RowSource& source) const;
  void continue_from(const Json& record, const RunIdentity& old, RowSource& source);
  void write(std::string_view text);
  void save();

  std::filesystem::path output_, path_;
  RunIdentity identity_;
  std::optional<OpenFile> file_;
  Tally tally_;
  std::uint64_t bytes_ = 0;
  Digest rows_digest_, output_digest_;
  bool finished_ = false;
  std::chrono::steady_clock::time_point saved_;
};

}  // namespace ratoon
