#include "bulk/saved_answers.h"

#include <algorithm>

#include "bulk/row_source.h"
#include "core/open_file.h"

namespace ratoon {
namespace {

RunIdentity identity_of_answers(const std::string& file, std::span<const Question> questions) {
  if (!OpenFile::for_reading(file).read(1).starts_with('{') || !exists(record_path(file))) {
    fail("--answers: {} must be JSON Lines from `decide --batch --output`, with its .progress file beside it",
         file);
  }
  const Json record = read_record(file);
  RunIdentity identity = RunIdentity::parse(record, Field(record_path(file).string()));
  if (record.value("finished", Json()) != true)
    fail("--answers: {} is unfinished; continue it with --resume", file);
  if (record.value("output_digest", Json()) != digest_of_start(file, UINT64_MAX).hex()) {
    fail("--answers: {} has changed since `decide` wrote it, so it is not known what made its answers", file);
  }
  if (identity.workflow != RunIdentity::digest_of(questions))
    fail("--answers: {} was made with another workflow", file);
  if (!identity.calibration.empty())
    fail("--answers: {} is already calibrated, and raw answers are needed", file);
  for (const Question& question : questions) {
    if (has_name(identity.columns, question.name())) {
      fail("--answers: the gold column {} was part of the context of {}", excerpt(question.name()), file);
    }
  }
  return identity;
}

const Json& object_at(const Json& parent, const Field& field, const std::string& key) {
  const Json& value = field.member(parent, key);
  field[key].require_object(value);
  return value;
}

}  // namespace

SavedAnswers::SavedAnswers(const std::string& file, std::vector<Question> questions)
    : questions_(std::move(questions)),
      identity_(identity_of_answers(file, questions_)),
      lines_(file, {.format = "jsonl"}) {}

void SavedAnswers::restore(const Json& line, BulkRow& row) {
  const Field root("the saved row");
  if (const Json& number = root.member(line, "row"); number.is_number_integer()) row.number = number;
  row.cells = object_at(line, root, "input");
  if (line.contains("error")) {
    row.error = root["error"].string(line["error"]);
    return;
  }
  status_ = root["probability_status"].string(root.member(line, "probability_status"));
  row.context = context_from(row.cells, identity_.columns);
  const Json& answers = object_at(line, root, "answers");
  for (const Question& question : questions_) {
    const Field field = root["answers"][question.name()];
    const Json& all = object_at(object_at(answers, root["answers"], question.name()), field, "probabilities");
    Answer& answer = row.answers.emplace_back(Answer{question});
    for (const Criterion& option : question.options()) {
      const Json& value = field["probabilities"].member(all, option.label);
      if (!value.is_number() || value < 0 || value > 1.00001)
        field.reject("has the probability {}", excerpt(value));
      answer.probabilities.push_back(value);
    }
  }
}

std::optional<BulkRow> SavedAnswers::next() {
  std::optional<TableRow> line = lines_.next();
  if (!line) return {};
  BulkRow row{{line->number, line->line, Json::object(), line->error}};
  try {
    if (row.error.empty()) restore(line->cells, row);
  } catch (const InputError& error) {
    row.reject(error.what());
  }
  return row;
}

}  // namespace ratoon
