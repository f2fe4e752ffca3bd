#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "grammar/regex.h"

namespace ratoon {

// A deterministic automaton over characters, which starts in state 0. Whatever a regular expression looks
// like, following its automaton costs the same for every character.
struct Automaton {
  struct Edge {
    CharacterRange range;
    int target;
  };
  struct State {
    std::vector<Edge> edges;  // in the order of their ranges
    bool accepts = false;
  };

  std::vector<State> states;
};

// The functions charge their work to `budget`.

Automaton length_automaton(std::int64_t least, std::int64_t most, Ebnf& budget);
// Those of the texts in which a regular expression finds a match. Throws as parse_regex does.
Automaton with_pattern(Automaton texts, std::string_view pattern, Ebnf& budget);

}  // namespace ratoon
