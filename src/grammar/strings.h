#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/automaton.h"

namespace ratoon {

// How strings are written at some place in a reply.
struct Spelling {
  bool quoted = true;       // as in JSON, or else as they are
  std::string_view markup;  // which would end the place, so that no string may spell it; it starts with <
};

struct StringLimits {
  std::int64_t least = 0, most = kUnlimited;  // in characters
  std::vector<std::string_view> patterns;     // that parse_regex reads
};

Phrase string_phrase(Ebnf& ebnf, Spelling spelling, const StringLimits& limits);

// The pattern of a JSON Schema format, if it is one that is enforced.
std::optional<std::string_view> format_pattern(std::string_view format);

}  // namespace ratoon
