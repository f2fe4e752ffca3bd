#include "decide/candidates.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "decide/scoring.h"
#include "decide/wording.h"

namespace ratoon {
namespace {

constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

// Whether one candidate is the start of another. Rejects two that are equal.
bool any_is_prefix(const Candidates& candidates, const Field& criteria) {
  const auto& [encoding, replies, tokens] = candidates;
  // Once sorted, a sequence stands directly before one that extends it.
  std::vector<std::size_t> order(tokens.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::size_t a, std::size_t b) { return tokens[a] < tokens[b]; });
  bool found = false;
  for (std::size_t i = 1; i < order.size(); ++i) {
    const std::vector<Token>& first = tokens[order[i - 1]];
    const std::vector<Token>& second = tokens[order[i]];
    if (first == second) {
      criteria.reject("answers must differ, but {} and {} are the same tokens to this model",
                      excerpt(replies[order[i - 1]]), excerpt(replies[order[i]]));
    }
    found = found || std::ranges::mismatch(first, second).in1 == first.end();
  }
  return found;
}

// Cuts each after its first token that no other has there. The rest would cost rows, and count against a
// label for its length.
void keep_distinct_starts(std::vector<std::vector<Token>>& all) {
  for (std::vector<Token>& tokens : all) {
    int shared = 0;
    for (const std::vector<Token>& other : all) {
      if (&other != &tokens) shared = std::max(shared, common_length(tokens, other));
    }
    tokens.resize(shared + 1);
  }
}

}  // namespace

CandidateEncoder::CandidateEncoder(Tokenizer tokenizer, std::optional<Token> end_token)
    : tokenizer_(std::move(tokenizer)), end_token_(end_token) {
  for (const char first : kAlphabet) {
    for (const char second : kAlphabet) {
      const std::string& pair = letter_pairs_.emplace_back(std::string{first, second});
      if (tokenizer_.encode_plain(pair).size() == 1) single_token_pairs_.push_back(pair);
    }
  }
}

std::vector<std::string> CandidateEncoder::replies(const Question& question, OptionOrder order,
                                                   AnswerEncoding encoding) const {
  if (question.type() == QuestionType::noul) return {"false", "true"};
  const std::size_t count = question.options().size();
  // Codes of one width are never prefixes of each other, and codes of one token need no further pass.
  const auto& pairs = count <= single_token_pairs_.size() ? single_token_pairs_ : letter_pairs_;
  std::vector<std::string> replies;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t place = order.place_of(i);
    if (encoding != AnswerEncoding::letters) {
      replies.push_back(question.options()[i].label);
    } else if (count <= kAlphabet.size()) {
      replies.emplace_back(1, kAlphabet[place]);
    } else {
      replies.push_back(pairs.at(place));
    }
  }
  return replies;
}

Candidates CandidateEncoder::encode(const Question& question, OptionOrder order, const DecideOptions& options,
                                    const Field& criteria) const {
  const auto in = [&](AnswerEncoding encoding) {
    return spell(question, order, encoding, options.max_label_tokens, criteria);
  };
  if (options.answer_encoding != AnswerEncoding::automatic) return in(options.answer_encoding);
  if (question.type() != QuestionType::choice || question.options().size() <= kAlphabet.size()) {
    return in(AnswerEncoding::letters);
  }
  try {
    return in(AnswerEncoding::automatic);
  } catch (const InputError&) {
    return in(AnswerEncoding::letters);  // which serve any labels
  }
}

Candidates CandidateEncoder::spell(const Question& question, OptionOrder order, AnswerEncoding encoding,
                                   int max_tokens, const Field& criteria) const {
  Candidates candidates{encoding, replies(question, order, encoding)};
  const std::string ending(encoding == AnswerEncoding::automatic ? kAfterLabel : "");
  for (const std::string& reply : candidates.replies) {
    const std::vector<Token>& tokens =
        candidates.tokens.emplace_back(tokenizer_.encode_plain(reply + ending));
    if (tokens.empty() || std::ranges::any_of(tokens, [&](Token t) { return tokenizer_.is_special(t); })) {
      criteria.reject("this model has no ordinary tokens for the answer {}", excerpt(reply));
    }
  }

  // Without an ending, "card" would also collect the probability of "card_lost".
  if (any_is_prefix(candidates, criteria)) {
    if (!end_token_) {
      criteria.reject("one label starts another, and this model names no end token to tell them apart");
    }
    for (std::vector<Token>& tokens : candidates.tokens) tokens.push_back(*end_token_);
  }
  if (encoding == AnswerEncoding::automatic) keep_distinct_starts(candidates.tokens);

  for (std::size_t i = 0; i < candidates.tokens.size(); ++i) {
    if (std::cmp_greater(candidates.tokens[i].size(), max_tokens)) {
      criteria.reject("the answer {} has {} tokens, over the limit of {} (--max-label-tokens)",
                      excerpt(candidates.replies[i]), candidates.tokens[i].size(), max_tokens);
    }
  }
  return candidates;
}

}  // namespace ratoon
