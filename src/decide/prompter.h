#pragma once

#include <string>
#include <utility>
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
  // How many tokens every prompt starts with that are the same whatever the query, and whatever the
  // questions about this context. Each prompt is longer than both.
  int instruction_tokens = 0;
  int context_tokens = 0;
};

// One question's prompt does not fit.
class PromptTooLong : public InputError {
 public:
  PromptTooLong(const std::string& message, std::string question, std::size_t tokens, int limit)
      : InputError(message), question(std::move(question)), tokens(tokens), limit(limit) {}

  std::string question;  // its name
  std::size_t tokens;    // with its longest answer
  int limit;
};

// Turns queries into one model's tokens. It is immutable, so threads may share one.
class Prompter {
 public:
  Prompter(Tokenizer tokenizer, ChatTemplate chat_template, int vocab_size);

  // Throws InputError if a question cannot be put to the model, and PromptTooLong if it does not fit in
  // `max_context` tokens. It copies the context for each question.
  PreparedQuery prepare(Query query, const DecideOptions& options, int max_context) const;

 private:
  Prompt render(const std::string& user_turn) const;

  Tokenizer tokenizer_;
  ChatTemplate chat_template_;
  CandidateEncoder encoder_;
  bool has_system_role_;
  int vocab_size_;
  std::vector<Token> unrelated_prompt_;  // shares only the instructions with a query
};

// Throws PromptTooLong unless every prompt, with its longest answer, fits `max_context` and the options.
void check_lengths(const PreparedQuery& prepared, int max_context);

}  // namespace ratoon
