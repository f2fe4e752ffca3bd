#pragma once

#include <string>
#include <vector>

#include "decide/candidates.h"
#include "decide/query.h"
#include "decide/scoring.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace ratoon {

// A query as tokens, ready to be scored.
struct PreparedQuery {
  Query query;
  DecideOptions options;
  std::vector<ScoringTask> tasks;  // one for each question
  double preparation_ms = 0;
};

// Turns queries into one model's tokens. It is immutable, so threads may share one.
class Prompter {
 public:
  Prompter(Tokenizer tokenizer, ChatTemplate chat_template, int vocab_size);

  // Throws InputError if a question cannot be put to the model, or does not fit in `max_context` tokens.
  PreparedQuery prepare(Query query, const DecideOptions& options, int max_context) const;

 private:
  Prompt render(const std::string& user_turn) const;

  Tokenizer tokenizer_;
  ChatTemplate chat_template_;
  CandidateEncoder encoder_;
  bool has_system_role_;
  int vocab_size_;
};

// Throws InputError unless every prompt, with its longest answer, fits `max_context` and the query's options.
void check_lengths(const PreparedQuery& prepared, int max_context);

}  // namespace ratoon
