#pragma once

#include <limits>

#include "grammar/ebnf.h"

namespace ratoon {

struct NumberLimits {
  static constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

  bool whole = false;
  long double least = -kInfinity, most = kInfinity;  // both allowed
};

// Numbers have at most 18 digits before the point, so that every reader can hold them and none is endless.
Phrase number_phrase(Ebnf& ebnf, const NumberLimits& limits);

}  // namespace ratoon
