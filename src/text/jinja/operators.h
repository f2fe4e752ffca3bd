#pragma once

#include "text/jinja/value.h"

namespace ratoon::jinja {

enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  remainder,
  power,
  join,  // ~
  equal,
  unequal,
  less,
  at_most,
  greater,
  at_least,
  in,
  not_in,
};

// The operators from `add` to `join`, by Python's rules.
Value calculate(Operator op, Value left, const Value& right);

// Those from `equal` on.
bool compare(Operator op, const Value& left, const Value& right);

// Unary `add` and `subtract`.
Value with_sign(Operator op, const Value& number);

}  // namespace ratoon::jinja
