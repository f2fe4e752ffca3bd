#include "text/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace ratoon::jinja {
namespace {

// Far enough inside the type's range that sums, negation and division cannot overflow.
Integer checked(Integer value, bool overflowed = false) {
  constexpr Integer kLimit = Integer{1} << 120;
  if (overflowed || value >= kLimit || value <= -kLimit) fail("an integer must fit in 120 bits");
  return value;
}

Integer product(Integer left, Integer right) {
  Integer result = 0;
  const bool overflowed = __builtin_mul_overflow(left, right, &result);
  return checked(result, overflowed);
}

Integer power(Integer base, Integer exponent) {
  if (exponent == 0) return 1;
  const Integer half = power(base, exponent / 2);
  return product(product(half, half), exponent % 2 == 0 ? 1 : base);
}

// The remainder takes the divisor's sign.
template <class Number>
Number floor_remainder(Number truncated, Number divisor) {
  return truncated != 0 && (truncated < 0) != (divisor < 0) ? truncated + divisor : truncated;
}

Integer on_integers(Operator op, Integer left, Integer right) {
  switch (op) {
    case Operator::add: return checked(left + right);
    case Operator::subtract: return checked(left - right);
    case Operator::multiply: return product(left, right);
    case Operator::floor_divide: return (left - floor_remainder(left % right, right)) / right;
    case Operator::remainder: return floor_remainder(left % right, right);
    default: return power(left, right);
  }
}

double on_reals(Operator op, double left, double right) {
  switch (op) {
    case Operator::add: return left + right;
    case Operator::subtract: return left - right;
    case Operator::multiply: return left * right;
    case Operator::divide: return left / right;
    case Operator::floor_divide: {
      const double multiple = left - floor_remainder(std::fmod(left, right), right);
      return std::copysign(std::round(multiple / right), left / right);
    }
    case Operator::remainder: return std::copysign(floor_remainder(std::fmod(left, right), right), right);
    default: return std::pow(left, right);
  }
}

Value on_numbers(Operator op, const Value& left, const Value& right) {
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::remainder;
  const bool inverts = op == Operator::power && right.as_real() < 0;
  if ((divides && !right.is_true()) || (inverts && !left.is_true())) fail("division by zero");
  if (left.is_integral() && right.is_integral() && op != Operator::divide && !inverts) {
    return Value::integer(on_integers(op, left.as_integer(), right.as_integer()));
  }
  return Value::real(on_reals(op, left.as_real(), right.as_real()));
}

Value add_strings(Value left, const Value& right) {
  // Adding a safe string escapes the other side, even where nothing else is escaped.
  const bool safe = left.is_safe() || right.is_safe();
  if (safe) left = escape_html(left);
  left.append((safe ? escape_html(right) : right).as_prompt());
  return left;
}

Value add_lists(const Value& left, const Value& right) {
  Items items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::list(std::move(items), left.kind());
}

Value repeat(const Value& part, Integer times) {
  const auto count =
      static_cast<std::size_t>(part.is_true() ? std::clamp<Integer>(times, 0, kMaxBytes + 1) : 0);
  if (part.is(Kind::string)) {
    require_bytes(count * part.as_text().size());
    Prompt text;
    for (std::size_t i = 0; i < count; ++i) extend(text, part.as_prompt());
    return Value::string(std::move(text));
  }
  require_items(count * part.items().size());
  Items items;
  spend(count * part.items().size());
  for (std::size_t i = 0; i < count; ++i) items.insert(items.end(), part.items().begin(), part.items().end());
  return Value::list(std::move(items), part.kind());
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Kind::string)) {
    spend_on_search(whole.as_text(), part.as_text());
    return whole.as_text().find(part.as_text()) != std::string_view::npos;
  }
  if (whole.is(Kind::dict)) return whole.find(part) != nullptr;
  const Value list = iterate(whole);
  return std::ranges::any_of(list.items(), [&](const Value& item) { return equal(item, part); });
}

}  // namespace

Value calculate(Operator op, Value left, const Value& right) {
  if (op == Operator::join) {
    if (!left.is(Kind::string) || left.is_safe()) left = to_string(left).marked_safe(false);
    left.append(to_string(right).as_prompt());
    return left;
  }
  if (left.is_number() && right.is_number()) return on_numbers(op, left, right);
  if (op == Operator::add && left.kind() == right.kind()) {
    if (left.is(Kind::string)) return add_strings(std::move(left), right);
    if (left.is_list_or_tuple()) return add_lists(left, right);
  }
  if (op == Operator::multiply && left.is_integral() != right.is_integral()) {
    const Value& part = left.is_integral() ? right : left;
    const Value& times = left.is_integral() ? left : right;
    if (part.is(Kind::string) || part.is_list_or_tuple()) return repeat(part, times.as_integer());
  }
  if (op == Operator::remainder && left.is(Kind::string)) {
    return format_percent(left.as_prompt(), right.is(Kind::tuple) ? right.items() : Items{right});
  }
  constexpr std::array kSymbols = {"+", "-", "*", "/", "//", "%", "**"};
  fail("'{}' cannot combine {} and {}", kSymbols[static_cast<int>(op)], left.describe(), right.describe());
}

bool compare(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::equal: return equal(left, right);
    case Operator::unequal: return !equal(left, right);
    case Operator::less: return less(left, right);
    case Operator::at_most: return less(left, right) || equal(left, right);
    case Operator::greater: return less(right, left);
    case Operator::at_least: return less(right, left) || equal(left, right);
    default: return contains(right, left) == (op == Operator::in);
  }
}

Value with_sign(Operator op, const Value& number) {
  const int sign = op == Operator::subtract ? -1 : 1;
  return number.is_integral() ? Value::integer(sign * number.as_integer())
                              : Value::real(sign * number.as_real());
}

}  // namespace ratoon::jinja
