#pragma once

#include <unordered_map>

#include "bulk/saved_answers.h"

namespace ratoon {

// A saved run's answers by their context, so that labels can be added or mended without the model.
class AnswerIndex {
 public:
  // Reads the rest of `saved`.
  AnswerIndex(SavedAnswers& saved, std::vector<Question> questions);

  // Gives a good row the answers to its context, or rejects it if there are none.
  void answer(BulkRow& row) const;

 private:
  std::vector<Question> questions_;
  // By the context's digest: each question's probabilities.
  std::unordered_map<std::string, std::vector<std::vector<double>>> probabilities_;
};

}  // namespace ratoon
