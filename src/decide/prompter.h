#pragma once

#include <string>
#include <utility>
#include <vector>

#include "decide/candidates.h"
#include "decide/query.h"
#include "decide/scoring.h"
#include "decide/wording.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace ratoon {

// A query as tokens, ready to be scored.
struct PreparedQuery {
  Query query;
  DecideOptions options;
  std::vector<ScoringTask> tasks;  // one for each order of each question's options
  double preparation_ms = 0;
  // How many tokens every prompt starts with that are the same whatever the query; and those that are the
  // same whatever comes last, be that the questions or the context. Each prompt is longer than both.
  int instruction_tokens = 0;
  int first_part_tokens = 0;
  std::vector<AnswerEncoding> encodings;  // of each task
};

// One branch, short of its context.
struct BranchForm {
  std::string question;  // its name
  Frame frame;
  std::vector<std::vector<Token>> candidates;
  AnswerEncoding encoding = AnswerEncoding::letters;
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

  // The same in two steps, for many contexts. Nothing checks their lengths.
  std::vector<BranchForm> forms(std::span<const Question> questions, const std::string& source,
                                const DecideOptions& options) const;
  // The tasks of each context. What they share, by this layout, is tokenised once.
  std::vector<std::vector<ScoringTask>> fill(std::span<const BranchForm> forms,
                                             std::span<const std::string> contexts,
                                             PromptLayout layout) const;

 private:
  Prompt render(const Frame& frame, std::string_view quoted) const;

  Tokenizer tokenizer_;
  ChatTemplate chat_template_;
  CandidateEncoder encoder_;
  bool has_system_role_;
  int vocab_size_;
  std::vector<Token> unrelated_prompt_;  // shares only the instructions with a query
};

// Throws InputError for options that are wrong whatever the model.
void check_options(const DecideOptions& options);

// `max_context`, or less if the options say so.
int token_limit(const DecideOptions& options, int max_context);

// Throws PromptTooLong unless every prompt, with its longest answer, fits `max_context` and the options.
void check_lengths(const PreparedQuery& prepared, int max_context);

}  // namespace ratoon
