#pragma once

#include <string_view>
#include <vector>

#include "grammar/ebnf.h"

namespace ratoon {

struct CharacterRange {
  char32_t first, last;
};
using CharacterSet = std::vector<CharacterRange>;

constexpr CharacterRange kAnyCharacter{0, 0x10FFFF};

// A place in a regular expression. From it, a character of `reads` leads to `next`; without any, `next` is
// reached at once, if the anchor holds.
struct RegexNode {
  enum class Anchor { none, start, end };

  CharacterSet reads;
  Anchor anchor = Anchor::none;
  std::vector<int> next;
};

// Reads an ECMAScript regular expression. A match leads from the first node to the last. Throws InputError
// for one that is malformed, or needs more than an automaton.
std::vector<RegexNode> parse_regex(std::string_view pattern, Ebnf& budget);

}  // namespace ratoon
