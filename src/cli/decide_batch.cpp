#include "cli/decide_batch.h"

#include "bulk/journal.h"
#include "bulk/row_format.h"
#include "cli/output.h"
#include "cli/progress_bar.h"
#include "decide/calibration.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

// 0 for JSON Lines.
char output_delimiter(const BatchOutput& output) {
  const std::string extension = folded(repair_utf8(std::filesystem::path(output.file).extension().string()));
  if (extension == ".xlsx" || extension == ".xls" || extension == ".ods" || extension == ".parquet") {
    fail("--output: {} files are not written; name a .csv file, which spreadsheets open", extension);
  }
  if (output.semicolons && extension != ".csv") fail("--semicolons: needs an --output that ends in .csv");
  if (extension == ".csv") return output.semicolons ? ';' : ',';
  return extension == ".tsv" ? '\t' : 0;
}

// A pipe or a device can only be written to.
bool is_resumable(const std::string& file) {
  if (file.empty() || file.starts_with("/dev/") || file.starts_with("/proc/")) return false;
  return !std::filesystem::exists(file) || std::filesystem::is_regular_file(file);
}

RunIdentity identity_of(BatchRun& run, const DecideSetup& setup, const BatchArguments& batch,
                        const BatchOutput& output) {
  const auto& calibration = setup.options.calibration;
  RunIdentity identity{.provenance = run.provenance(),
                       .workflow = RunIdentity::digest_of(run.questions()),
                       .calibration = calibration ? sha256_hex(calibration->to_json()) : "",
                       .input = run.input_digest(),
                       .columns = run.source().context_columns(),
                       .is_sample = batch.sample > 0};
  if (batch.truncate) {
    identity.switches.emplace_back("--truncate");
    identity.limits = fmt::format("--max-input-tokens {} --max-context {}", setup.options.max_input_tokens,
                                  setup.engine.max_context);
  }
  if (setup.options.label_mass) identity.switches.emplace_back("--label-mass");
  if (output.semicolons) identity.switches.emplace_back("--semicolons");
  return identity;
}

}  // namespace

void decide_batch(const DecideSetup& setup, const BatchArguments& batch, const BatchOutput& output) {
  const char delimiter = output_delimiter(output);
  Outputs outputs;
  if (!output.file.empty()) outputs["--output"] = output.file;
  if (is_resumable(output.file)) outputs["--output's record"] = record_path(output.file).string();
  BatchRun run(setup, batch, BatchRun::Gold::no, outputs);
  if (output.resume && !is_resumable(output.file))
    fail("--resume: needs an --output that is an ordinary file");

  std::optional<ResultTable> table;
  if (delimiter != 0)
    table.emplace(run.source().table(), run.questions(), setup.options, batch.truncate, delimiter);
  const std::string header = table ? table->header() : "";
  std::optional<Journal> journal;
  std::optional<OpenFile> stream;
  if (is_resumable(output.file)) {
    journal.emplace(output.file, identity_of(run, setup, batch, output), output.resume, run.source());
  }

  const auto write = [&](std::string_view text) { stream ? stream->write(text) : print(text); };
  const auto on_start = [&](int /*stems_left_out*/) {
    if (journal) return journal->begin(header);
    if (!output.file.empty()) stream.emplace(OpenFile::for_appending(output.file));
    write(header);
  };
  const auto on_rows = [&](std::span<const BulkRow> rows) {
    std::string text;
    for (const BulkRow& row : rows)
      text += table ? table->record(row) : json_line(row, run.probability_status());
    journal ? journal->append(text, rows) : write(text);
  };

  Tally tally = journal ? journal->tally() : Tally();
  if (journal && journal->is_finished()) {
    note(fmt::format("{} already has all {}\n", output.file, count_of_rows(tally.rows)));
  } else {
    tally = run.run(tally, {nullptr, on_start, on_rows});
    if (journal) journal->finish();
  }
  if (delimiter == ',' && run.source().table().delimiter() == ';') {
    note(
        "the input has semicolons and the output has commas; --semicolons writes it for the same "
        "spreadsheets\n");
  }
  fail_if_any_bad(tally, R"(the output has each one's "error")");
}

}  // namespace ratoon
