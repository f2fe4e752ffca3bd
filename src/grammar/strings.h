#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/automaton.h"

namespace ratoon {

enum class Spelling {
  json,  // in quotes, with escapes
  raw,   // as it is, up to </parameter>
};

struct StringLimits {
  std::int64_t least = 0, most = kUnlimited;  // in characters
  std::vector<std::string_view> patterns;     // that parse_regex reads
};

Phrase string_phrase(Ebnf& ebnf, Spelling spelling, const StringLimits& limits);

// The pattern of a JSON Schema format, if it is one that is enforced.
std::optional<std::string_view> format_pattern(std::string_view format);

}  // namespace ratoon
