#pragma once

#include <cstddef>

#include "text/jinja/value.h"

// Reading the parts of a value. A string's parts are its characters.

namespace ratoon::jinja {

// value.name: a method if there is one, else an entry, else undefined.
Value attribute(const Value& value, const Value& name);

// value[key]: an entry if there is one, else a method, else undefined.
Value subscript(const Value& value, const Value& key);

// value[start:stop:step], where any of the three may be none.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

// A value whose items() are those that a loop over `value` visits.
Value iterate(const Value& value);

std::size_t length(const Value& value);

// A dict's entries as tuples.
Items entries(const Value& dict);

}  // namespace ratoon::jinja
