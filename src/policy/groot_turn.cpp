#include "policy/groot_turn.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "policy/processor.h"
#include "text/blank.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

// As Python's lower(), and then what its patterns \w and \s match.
std::string plain_words(std::string_view text) {
  const auto is_cased = [](char32_t code) { return to_lower(code) != to_upper(code); };
  std::string words;
  for (std::size_t offset = 0; offset < text.size();) {
    const auto [code, size] = character_at(text, offset);
    const bool ends_word =
        offset > 0 && is_cased(character_before(text, offset).code) &&
        (offset + size == text.size() || !is_cased(character_at(text, offset + size).code));
    if (is_letter_or_number(code) || code == '_' || is_white_space(code) || (code >= 0x1C && code <= 0x1F))
      words += to_utf8(code == U'Σ' && ends_word ? U'ς' : to_lower(code));
    offset += size;
  }
  return words;
}

}  // namespace

// Eagle's tokenizer is Qwen3's, and then <IMG_CONTEXT>, <img> and </img>.
TurnWriter::TurnWriter(Tokenizer tokenizer, const GrootConfig& config, bool simplify)
    : tokenizer_(std::move(tokenizer)),
      is_n1_7_(config.is_n1_7()),
      simplify_(simplify),
      max_tokens_(config.max_tokens),
      turn_start_(special("<|im_start|>")),
      turn_end_(special("<|im_end|>")),
      view_start_(is_n1_7_ ? special("<|vision_start|>") : special("</think>") + 2),
      view_end_(is_n1_7_ ? special("<|vision_end|>") : view_start_ + 1) {
  if (const int size = std::max(tokenizer_.size(), view_end_ + 1); size > config.language.vocab)
    fail("tokenizer: needs {} tokens, but the weights have {}; it must be Qwen3's", size,
         config.language.vocab);
}

Token TurnWriter::special(std::string_view spelling) const {
  const std::optional<Token> token = tokenizer_.find(spelling);
  if (!token) fail("tokenizer: has no token {}; it must be Qwen3's", spelling);
  return *token;
}

void TurnWriter::write(const std::string& task, PolicyInput& input) const {
  check_task(task, max_tokens_);
  const std::string words = simplify_ ? plain_words(task) : task;
  if (is_blank(words))
    fail("prompt: must name the task in words, since formalize_language drops punctuation");

  // Text is encoded from one special token to the next, and can spell none.
  std::string text;
  const auto encode_text = [&] {
    std::ranges::copy(tokenizer_.encode_plain(std::exchange(text, "")), std::back_inserter(input.tokens));
  };
  const auto add = [&](Token token) {
    encode_text();
    input.tokens.push_back(token);
  };
  if (!is_n1_7_) {
    add(turn_start_);
    text = "system\nYou are a helpful assistant.";
    add(turn_end_);
    text = "\n";
  }
  add(turn_start_);
  text = is_n1_7_ ? "user\n" : "user\n" + words;
  for (int number = 1; ViewPlace & view : input.places) {
    if (!is_n1_7_) text += fmt::format("<image {}>", number++);
    add(view_start_);
    view.after = static_cast<int>(input.tokens.size());
    add(view_end_);
  }
  if (is_n1_7_) text = words;
  add(turn_end_);
  text = "\n";
  encode_text();
  if (input.tokens.size() > max_tokens_) {
    fail("prompt: makes {} tokens with its template, but the policy takes at most {}; shorten it",
         input.tokens.size(), max_tokens_);
  }
}

}  // namespace ratoon
