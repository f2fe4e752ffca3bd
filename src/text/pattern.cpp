#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <limits>

#include "core/error.h"
#include "text/unicode.h"
#include "text/unicode_versions.h"

namespace ratoon {
namespace {

std::string describe(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

// The first construct that the two engines read differently or that looks behind, if there is one.
std::string_view find_unsupported(std::string_view expression) {
  constexpr std::string_view kCommonEscapes = "dDfnpPrsStx";
  bool in_class = false;
  for (std::size_t i = 0; i < expression.size(); ++i) {
    const std::string_view rest = expression.substr(i);
    if (rest[0] == '\\' && rest.size() > 1) {
      const bool is_named = std::isalnum(static_cast<unsigned char>(rest[1])) != 0;
      if (is_named && kCommonEscapes.find(rest[1]) == std::string_view::npos) return rest.substr(0, 2);
      const bool has_braces = is_named && rest.substr(2).starts_with('{');
      i += has_braces ? std::min(rest.find('}'), rest.size()) : 1;
    } else if (in_class) {
      if (rest.starts_with("&&") || rest[0] == '[') return rest.substr(0, 2);
      in_class = rest[0] != ']';
    } else {
      for (const std::string_view construct : {"^", "(?<=", "(?<!", "(?m", "(*", "}+", "{,"}) {
        if (rest.starts_with(construct)) return construct;
      }
      in_class = rest[0] == '[';
    }
  }
  return {};
}

// What a search writes to, which threads cannot share.
struct Scratch {
  // A long run of spaces takes many steps, though only a few a byte.
  Scratch() { pcre2_set_match_limit(context.get(), std::numeric_limits<std::uint32_t>::max()); }

  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Pattern::Pattern(std::string_view expression) {
  if (const std::string_view construct = find_unsupported(expression); !construct.empty()) {
    fail("\"{}\" is not supported in the pattern {}", construct, expression);
  }
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_ = {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                         PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
           pcre2_code_free};
  if (!code_) fail("{} at byte {} of the pattern {}", describe(error), offset, expression);

  std::uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) fail("a pattern must not match empty text, but {} does", expression);
  // Where this fails, PCRE2 interprets the pattern.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
}

Pattern Pattern::literal(std::string_view text) {
  std::string expression;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) expression += '\\';
    expression += byte;
  }
  return Pattern(expression);
}

Pattern::Match Pattern::find(std::string_view text, std::size_t offset, bool unfinished) const {
  thread_local const Scratch scratch;
  const auto search = [&](std::uint32_t options) {
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), offset,
                       options | PCRE2_NO_UTF_CHECK | (unfinished ? PCRE2_PARTIAL_HARD : 0),
                       scratch.match.get(), scratch.context.get());
  };
  int result = search(0);
  // The interpreter backtracks on the heap.
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);

  if (result == PCRE2_ERROR_NOMATCH) return {{text.size(), text.size()}, false};
  if (result < 0 && result != PCRE2_ERROR_PARTIAL) {
    fail("the tokenizer's pattern cannot split a text of {} bytes: {}", text.size(), describe(result));
  }
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(scratch.match.get());
  return {{range[0], range[1]}, result >= 0};
}

std::string with_stand_ins(std::string_view text) {
  std::string subject(text);
  for (std::size_t offset = 0; offset < text.size();) {
    const auto [code, size] = character_at(text, offset);
    const char32_t stand_in = size > 2 ? pattern_stand_in(code) : code;
    if (stand_in != code) subject.replace(offset, size, to_utf8(stand_in));
    offset += size;
  }
  return subject;
}

}  // namespace ratoon
