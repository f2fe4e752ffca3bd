#pragma once

#include "bulk/pipeline.h"
#include "cli/batch_flags.h"
#include "cli/decide_setup.h"
#include "decide/decider.h"
#include "decide/provenance.h"

namespace ratoon {

// Files by their flag.
using Outputs = std::map<std::string, std::string>;

// Checks that the outputs can be written and are no inputs, and reads the questions.
std::vector<Question> begin_batch(const DecideSetup& setup, const std::string& input, const Outputs& outputs);

// Throws InputError if it was made with something else, and warns if on other columns.
void check_calibration(const Calibration& calibration, const Provenance& provenance,
                       const std::vector<std::string>& columns);

// Asks for a column of gold labels named after each question.
SourceOptions with_gold(SourceOptions options, std::span<const Question> questions);

// Only the first few bad rows are reported.
void report_if_bad(const std::string& file, const BulkRow& row, std::int64_t bad_before);

// The steps that `decide --batch`, `eval` and `calibrate` share.
class BatchRun {
 public:
  enum class Gold { no, yes };

  // Checks all that can be checked before the weights load.
  BatchRun(const DecideSetup& setup, const BatchArguments& batch, Gold gold, const Outputs& outputs);

  const std::vector<Question>& questions() const { return questions_; }
  RowSource& source() { return source_; }
  const Provenance& provenance() const { return provenance_; }
  const std::string& probability_status() const { return prompter_.probability_status(); }
  // Of the file's rows; empty for a pipe.
  std::string input_digest() const { return survey_ ? survey_->digest : ""; }

  // Loads the model and answers the rows that are left after `tally`. It shows the progress and the first few
  // bad rows, and ends with a summary.
  Tally run(Tally tally, const PipelineHooks& hooks);

 private:
  void summarise(const Tally& before, const Tally& after, std::int64_t tokens, double seconds) const;

  const DecideSetup& setup_;
  const BatchArguments& batch_;
  std::vector<Question> questions_;
  RowSource source_;
  std::optional<Survey> survey_;
  ModelOutline model_;
  RowPrompter prompter_;
  Provenance provenance_;
};

// Throws the InputError that ends a run with bad rows.
void fail_if_any_bad(const Tally& tally, std::string_view what_became_of_them);

}  // namespace ratoon
