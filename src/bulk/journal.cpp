#include "bulk/journal.h"

#include "core/files.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;

// Each save waits for the disk twice.
constexpr std::chrono::seconds kBetweenSaves(1);

std::int64_t count_at(const Json& record, const Field& root, const std::string& key) {
  const Json& value = root.member(record, key);
  if (!value.is_number_unsigned() || value > INT64_MAX)
    root[key].reject("must be a count, got {}", excerpt(value));
  return value;
}

bool has_answers(std::span<const std::string> columns) {
  return has_name(columns, "row") && (has_name(columns, "answers") || has_name(columns, "error"));
}

}  // namespace

Journal::Journal(fs::path output, RunIdentity identity, bool resume, RowSource& source)
    : output_(std::move(output)), path_(record_path(output_)), identity_(std::move(identity)) {
  if (!fs::exists(output_)) return;
  open_output();
  if (file_->size() == 0) return;
  if (!fs::exists(path_)) {
    // It may be the very file that feeds the pipe, or a whole run that was copied here.
    if (!resume && (identity_.input.empty() || identity_.is_sample)) {
      fail("--output: {} exists and is no earlier run's, so {} will not overwrite it; delete it first",
           output_.string(), identity_.is_sample ? "a sample" : "input from a pipe");
    }
    if (!resume) return;
    fail("--resume: {} has no {} beside it to say how far it got", output_.string(),
         path_.filename().string());
  }
  const Json record = read_record(output_);
  const RunIdentity old = RunIdentity::parse(record, Field(path_.string()));
  resume ? continue_from(record, old, source) : check_replaceable(record, old, source);
}

void Journal::check_replaceable(const Json& record, const RunIdentity& old, const RowSource& source) const {
  const Field root(path_.string());
  const bool was_finished = root.member(record, "finished") == true;
  if (identity_.input.empty() && has_answers(source.table().columns()))
    fail("--output: the pipe holds an earlier run's answers, so {} may be its source; name another file",
         output_.string());
  // People write their labels into a sample.
  if ((identity_.input.empty() || identity_.is_sample) && was_finished &&
      root.member(record, "output_digest") != digest_of_start(output_, UINT64_MAX).hex())
    fail("--output: {} has been edited since its run; delete it first", output_.string());
  const std::int64_t rows = count_at(record, root, "rows");
  if (rows == 0 || old.is_sample) return;
  if (!was_finished) {
    fail("--output: {} holds {} rows of an unfinished run; add --resume to continue it, or delete it",
         output_.string(), rows);
  }
  if (identity_.is_sample)
    fail("--output: {} holds a whole run, which a sample must not replace", output_.string());
}

void Journal::open_output() {
  create_parents(output_);
  file_.emplace(OpenFile::for_appending(output_));
  if (!file_->try_lock()) fail("--output: another run is writing {}", output_.string());
}

void Journal::continue_from(const Json& record, const RunIdentity& old, RowSource& source) {
  const Field root(path_.string());
  const std::string refusal = fmt::format("--resume: {}", output_.string());
  const auto require = [&](bool is_same, std::string_view what) {
    if (!is_same)
      fail("{}: {} has changed since it was written; undo that to continue, or delete it to start again",
           refusal, what);
  };
  if (old.is_sample) fail("{}: holds a sample; without --resume it is overwritten", refusal);
  require(old.input.empty() || identity_.input.empty() || old.input == identity_.input, "the input");
  require(old.workflow == identity_.workflow, "the workflow");
  require(old.calibration == identity_.calibration, "the calibration");
  require(old.columns == identity_.columns, "--column");
  require(old.switches == identity_.switches, "--truncate, --label-mass or --semicolons");
  require(old.limits.empty() || old.limits == identity_.limits, "--max-input-tokens or --max-context");
  old.provenance.require_same(identity_.provenance, refusal);

  tally_ = {count_at(record, root, "rows"), count_at(record, root, "bad_rows"),
            count_at(record, root, "truncated_rows")};
  for (std::int64_t i = 0; i < tally_.rows; ++i) {
    const std::optional<BulkRow> row = source.next();
    require(row.has_value(), "the input");
    if (row) add_row(rows_digest_, *row);
  }
  require(root.member(record, "rows_digest") == rows_digest_.hex(), "the input");

  bytes_ = count_at(record, root, "output_bytes");
  output_digest_ = digest_of_start(output_, bytes_);
  const bool was_finished = root.member(record, "finished") == true;
  require(root.member(record, "output_digest") == output_digest_.hex() &&
              (!was_finished || file_->size() == bytes_),
          "the output itself");
  // A pipe may have more to give.
  finished_ = was_finished && !old.input.empty() && !identity_.input.empty();
  // A pipe that continues a file must give all its rows.
  if (!was_finished && identity_.input.empty()) identity_.input = old.input;
}

void Journal::begin(std::string_view header) {
  if (!file_) open_output();
  // The record comes first, so that it never claims more than the output holds.
  save();
  file_->truncate(bytes_);
  if (bytes_ == 0) write(header);
}

void Journal::write(std::string_view text) {
  file_->write(text);
  output_digest_.add(text);
  bytes_ += text.size();
}

void Journal::append(std::string_view text, std::span<const BulkRow> rows) {
  const bool is_first = tally_.rows == 0;
  write(text);
  for (const BulkRow& row : rows) {
    tally_.count(row);
    add_row(rows_digest_, row);
  }
  if (is_first || std::chrono::steady_clock::now() - saved_ >= kBetweenSaves) save();
}

void Journal::finish() {
  if (!identity_.input.empty() && !identity_.is_sample && rows_digest_.hex() != identity_.input) {
    fail("the input changed while it was read, so {} may lack or repeat rows", output_.string());
  }
  finished_ = true;
  save();
}

void Journal::save() {
  file_->sync();
  Json record = new_record();
  record.update(identity_.to_json());
  record.update({{"finished", finished_},
                 {"rows", tally_.rows},
                 {"bad_rows", tally_.bad},
                 {"truncated_rows", tally_.truncated},
                 {"rows_digest", rows_digest_.hex()},
                 {"output_bytes", bytes_},
                 {"output_digest", output_digest_.hex()}});
  write_file(path_, record.dump(2) + "\n");
  saved_ = std::chrono::steady_clock::now();
}

}  // namespace ratoon
