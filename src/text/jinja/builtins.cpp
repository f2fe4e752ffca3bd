#include "text/jinja/builtins.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/budget.h"

namespace ratoon::jinja {

const Value* Arguments::named(std::string_view name) const {
  spend_on_names(keywords.size(), name);
  const auto keyword = std::ranges::find(keywords, name, &Value::as_text);
  return keyword == keywords.end() ? nullptr : &values[positional().size() + (keyword - keywords.begin())];
}

void Arguments::match(std::span<const std::string_view> parameters, std::span<const Value*> given) const {
  const std::size_t count = positional().size();
  if (count > parameters.size())
    fail("'{}' takes at most {} arguments, not {}", callee, parameters.size(), count);
  for (std::size_t i = 0; i < count; ++i) given[i] = &values[i];
  for (std::size_t i = 0; i < keywords.size(); ++i) {
    const std::string_view name = keywords[i].as_text();
    spend_on_names(parameters.size(), name);
    const std::size_t index = std::ranges::find(parameters, name) - parameters.begin();
    if (index == parameters.size()) fail("'{}' has no argument '{}'", callee, name);
    if (given[index] != nullptr) fail("'{}' was given '{}' twice", callee, name);
    given[index] = &values[count + i];
  }
}

Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->builtin;
}

}  // namespace ratoon::jinja
