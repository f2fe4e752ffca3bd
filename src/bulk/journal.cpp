#include "bulk/journal.h"

#include "core/files.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJournalFormat = "ratoon-progress";
constexpr int kJournalVersion = 1;
// Each save waits for the disk twice.
constexpr std::chrono::seconds kBetweenSaves(1);

std::int64_t count_at(const Json& record, const Field& root, const std::string& key) {
  const Json& value = root.member(record, key);
  if (!value.is_number_unsigned() || value > INT64_MAX)
    root[key].reject("must be a count, got {}", excerpt(value));
  return value;
}

}  // namespace

fs::path Journal::path_for(const fs::path& output) { return output.string() + ".progress"; }

Journal::Journal(fs::path output, RunIdentity identity, bool resume, RowSource& source)
    : output_(std::move(output)), path_(path_for(output_)), identity_(std::move(identity)) {
  if (!fs::exists(output_)) return;
  open_output();
  if (file_->size() == 0) return;
  if (!fs::exists(path_)) {
    if (!resume) return;
    fail("--resume: {} has no {} beside it to say how far it got; without --resume it is overwritten",
         output_.string(), path_.filename().string());
  }
  const Json record = read_json(path_);
  const Field root(path_.string());
  check_stored_format(record, root, kJournalFormat, kJournalVersion);
  resume ? continue_from(record, source) : check_replaceable(record);
}

void Journal::check_replaceable(const Json& record) const {
  const Field root(path_.string());
  const std::int64_t rows = count_at(record, root, "rows");
  if (rows == 0 || root.member(record, "sample") == true) return;
  if (root.member(record, "finished") != true) {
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

void Journal::continue_from(const Json& record, RowSource& source) {
  const Field root(path_.string());
  const std::string refusal = fmt::format("--resume: {}", output_.string());
  const auto require = [&](bool is_same, std::string_view what) {
    if (!is_same) fail("{}: {} has changed since it was written; delete it to start again", refusal, what);
  };
  if (root.member(record, "sample") == true)
    fail("{}: holds a sample; without --resume it is overwritten", refusal);
  const Json& parts = root.member(record, "run");
  root["run"].require_object(parts);
  for (const auto& [what, value] : identity_.parts.items()) require(parts.value(what, Json()) == value, what);
  Provenance::parse(root.member(record, "made_with"), root["made_with"])
      .require_same(identity_.provenance, refusal);
  const std::string& input = root["input_digest"].string(root.member(record, "input_digest"));
  require(input.empty() || identity_.input.empty() || input == identity_.input, "the input");

  tally_ = {count_at(record, root, "rows"), count_at(record, root, "bad_rows"),
            count_at(record, root, "truncated_rows")};
  for (std::int64_t i = 0; i < tally_.rows; ++i) {
    const std::optional<BulkRow> row = source.next();
    require(row.has_value(), "the input");
    if (row) add_row(rows_digest_, *row);
  }
  require(root.member(record, "rows_digest") == rows_digest_.hex(), "the input");

  bytes_ = count_at(record, root, "output_bytes");
  OpenFile written = OpenFile::for_reading(output_);
  constexpr std::uint64_t kPiece = 1 << 20;
  for (std::uint64_t done = 0; done < std::min(bytes_, written.size()); done += kPiece) {
    output_digest_.add(written.read(std::min(kPiece, bytes_ - done)));
  }
  const bool was_finished = root.member(record, "finished") == true;
  require(root.member(record, "output_digest") == output_digest_.hex() &&
              (!was_finished || written.size() == bytes_),
          "the output itself");
  // A pipe may have more to give.
  finished_ = was_finished && !input.empty() && !identity_.input.empty();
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
  finished_ = true;
  save();
}

void Journal::save() {
  file_->sync();
  const Json record = {{"format", kJournalFormat},
                       {"version", kJournalVersion},
                       {"finished", finished_},
                       {"sample", identity_.is_sample},
                       {"rows", tally_.rows},
                       {"bad_rows", tally_.bad},
                       {"truncated_rows", tally_.truncated},
                       {"rows_digest", rows_digest_.hex()},
                       {"output_bytes", bytes_},
                       {"output_digest", output_digest_.hex()},
                       {"input_digest", identity_.input},
                       {"made_with", identity_.provenance.to_json()},
                       {"run", identity_.parts}};
  write_file(path_, record.dump(2) + "\n");
  saved_ = std::chrono::steady_clock::now();
}

}  // namespace ratoon
