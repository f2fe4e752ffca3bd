#include "bulk/answer_index.h"

#include "table/csv_writer.h"

namespace ratoon {

AnswerIndex::AnswerIndex(SavedAnswers& saved, std::vector<Question> questions)
    : questions_(std::move(questions)) {
  while (std::optional<BulkRow> row = saved.next()) {
    if (!row->error.empty()) continue;
    const auto [entry, is_new] = probabilities_.try_emplace(sha256_hex(row->context));
    if (!is_new) continue;
    for (Answer& answer : row->answers) entry->second.push_back(std::move(answer.probabilities));
  }
}

void AnswerIndex::answer(BulkRow& row) const {
  if (!row.error.empty()) return;
  auto found = probabilities_.find(sha256_hex(row.context));
  // The labels may have been written into a run's own table.
  if (found == probabilities_.end()) found = probabilities_.find(sha256_hex(without_guards(row.context)));
  if (found == probabilities_.end()) return row.reject("--answers has no answers for this text");
  for (std::size_t i = 0; i < questions_.size(); ++i)
    row.answers.emplace_back(Answer{questions_[i]}).probabilities = found->second[i];
}

}  // namespace ratoon
