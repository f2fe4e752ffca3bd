#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace ratoon::jinja {

// What a call passes.
struct Arguments {
  Items values;
  std::span<const Value> keywords;  // the names of the last values
  std::string_view callee;          // for messages

  std::span<const Value> positional() const {
    return std::span(values).first(values.size() - keywords.size());
  }
  const Value* named(std::string_view name) const;

  // Points each of `given` at the argument for that parameter, if any. An argument left over is an error.
  void match(std::span<const std::string_view> parameters, std::span<const Value*> given) const;

  // A value for each parameter, undefined where the call gave none.
  template <class... Names>
  std::array<Value, sizeof...(Names)> bind(Names... names) const {
    std::array<const Value*, sizeof...(Names)> given{};
    match(std::array<std::string_view, sizeof...(Names)>{names...}, given);
    std::array<Value, sizeof...(Names)> bound;
    for (std::size_t i = 0; i != bound.size(); ++i) {
      if (given[i] != nullptr) bound[i] = *given[i];
    }
    return bound;
  }
};

struct NamedBuiltin {
  std::string_view name;
  Builtin builtin;
};

// These return null for a name that they do not know.
Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name);
Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_method(Kind kind, std::string_view name);
Builtin find_function(std::string_view name);

// The part of find_filter that works on sequences.
Builtin find_sequence_filter(std::string_view name);

}  // namespace ratoon::jinja
