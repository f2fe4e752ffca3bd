// What Jinja calls tests: the words that may follow "is".

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace ratoon::jinja {
namespace {

template <Kind... kinds>
Value is_kind(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::boolean((self.is(kinds) || ...));
}

Value is_defined(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::boolean(!self.is(Kind::undefined));
}

template <bool truth>
Value is_boolean(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::boolean(self.is(Kind::boolean) && self.is_true() == truth);
}

template <int remainder>
Value has_parity(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::boolean(
      equal(calculate(Operator::remainder, self, Value::integer(2)), Value::integer(remainder)));
}

Value is_divisible(const Value& self, const Arguments& arguments) {
  return Value::boolean(
      equal(calculate(Operator::remainder, self, arguments.bind("num")[0]), Value::integer(0)));
}

Value is_same(const Value& self, const Arguments& arguments) {
  return Value::boolean(!self.is(Kind::undefined) && self.is_same_object(arguments.bind("other")[0]));
}

template <Operator op>
Value compares(const Value& self, const Arguments& arguments) {
  return Value::boolean(compare(op, self, arguments.bind("other")[0]));
}

// Jinja's undefined value has the methods of a sequence and of a function, and so passes for either.
constexpr auto kTests = std::to_array<NamedBuiltin>({
    {"defined", is_defined},
    {"undefined", is_kind<Kind::undefined>},
    {"none", is_kind<Kind::none>},
    {"boolean", is_kind<Kind::boolean>},
    {"integer", is_kind<Kind::integer>},
    {"float", is_kind<Kind::real>},
    {"number", is_kind<Kind::boolean, Kind::integer, Kind::real>},
    {"string", is_kind<Kind::string>},
    {"mapping", is_kind<Kind::dict>},
    {"sequence", is_kind<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::dict>},
    {"iterable",
     is_kind<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::dict, Kind::generator>},
    {"callable", is_kind<Kind::undefined, Kind::function, Kind::macro>},
    {"true", is_boolean<true>},
    {"false", is_boolean<false>},
    {"even", has_parity<0>},
    {"odd", has_parity<1>},
    {"divisibleby", is_divisible},
    {"sameas", is_same},
    {"in", compares<Operator::in>},
    {"==", compares<Operator::equal>},
    {"eq", compares<Operator::equal>},
    {"equalto", compares<Operator::equal>},
    {"!=", compares<Operator::unequal>},
    {"ne", compares<Operator::unequal>},
    {"<", compares<Operator::less>},
    {"lt", compares<Operator::less>},
    {"lessthan", compares<Operator::less>},
    {"<=", compares<Operator::at_most>},
    {"le", compares<Operator::at_most>},
    {">", compares<Operator::greater>},
    {"gt", compares<Operator::greater>},
    {"greaterthan", compares<Operator::greater>},
    {">=", compares<Operator::at_least>},
    {"ge", compares<Operator::at_least>},
});

}  // namespace

Builtin find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace ratoon::jinja
