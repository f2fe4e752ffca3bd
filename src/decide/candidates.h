#pragma once

#include <optional>
#include <string>
#include <vector>

#include "decide/option_order.h"
#include "text/field.h"
#include "text/tokenizer.h"

namespace ratoon {

// What the model may say to one question: an entry for each option, in the question's order.
struct Candidates {
  AnswerEncoding encoding;  // `automatic` only where it means the start of each label
  std::vector<std::string> replies;
  std::vector<std::vector<Token>> tokens;  // distinct, and none a prefix of another
};

// Spells options as one tokenizer's tokens.
class CandidateEncoder {
 public:
  CandidateEncoder(Tokenizer tokenizer, std::optional<Token> end_token);

  // Letters go by the places in `order`. Rejects `criteria` if the options cannot be told apart or one is too
  // long.
  Candidates encode(const Question& question, OptionOrder order, const DecideOptions& options,
                    const Field& criteria) const;

 private:
  Candidates spell(const Question& question, OptionOrder order, AnswerEncoding encoding, int max_tokens,
                   const Field& criteria) const;
  std::vector<std::string> replies(const Question& question, OptionOrder order,
                                   AnswerEncoding encoding) const;

  Tokenizer tokenizer_;
  std::optional<Token> end_token_;
  std::vector<std::string> letter_pairs_;        // AA, AB, ... ZZ
  std::vector<std::string> single_token_pairs_;  // those that are one token
};

}  // namespace ratoon
