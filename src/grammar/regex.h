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

// What a text must have a match of, or must not. A match leads from the first node to the last.
struct RegexSearch {
  std::vector<RegexNode> nodes;
  bool negated = false;
};

// Reads an ECMAScript regular expression: a search for each lookahead at its start, and one for the rest.
// Throws InputError for one that is malformed, or needs more than an automaton.
std::vector<RegexSearch> parse_regex(std::string_view pattern, Ebnf& budget);

}  // namespace ratoon
