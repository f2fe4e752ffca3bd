// The global functions: Jinja's, and the two that Transformers adds.

#include <ctime>
#include <string>
#include <utility>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/unicode.h"

namespace ratoon::jinja {
namespace {

Value range(const Value& /*self*/, const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("start", "stop", "step");
  const bool has_start = arguments.values.size() > 1;
  const Integer stop = (has_start ? second : first).as_integer();
  const Integer step = arguments.values.size() > 2 ? third.as_integer() : 1;
  if (step == 0) fail("the step of a range must not be zero");

  constexpr std::size_t kSandboxLimit = 100'000;
  Items items;
  for (Integer i = has_start ? first.as_integer() : 0; step > 0 ? i < stop : i > stop; i += step) {
    if (items.size() == kSandboxLimit) fail("a range may have at most {} items", kSandboxLimit);
    items.push_back(Value::integer(i));
  }
  return Value::list(std::move(items));
}

// Visits the entries that dict() and namespace() take: those of one dict, and then the named arguments.
void for_each_entry(const Arguments& arguments, const auto& visit) {
  const std::size_t count = arguments.positional().size();
  if (count > 1) fail("'{}' takes at most 1 argument without a name, not {}", arguments.callee, count);
  for (const Value& base : arguments.positional()) {
    if (!base.is(Kind::dict)) base.reject("a dict");
    for (std::size_t i = 0; i < base.keys().size(); ++i) visit(base.keys()[i], base.items()[i]);
  }
  for (std::size_t i = 0; i < arguments.keywords.size(); ++i)
    visit(arguments.keywords[i], arguments.values[count + i]);
}

Value dict(const Value& /*self*/, const Arguments& arguments) {
  Items keys;
  Items values;
  for_each_entry(arguments, [&](const Value& key, const Value& value) { put(keys, values, key, value); });
  return Value::dict(std::move(keys), std::move(values));
}

Value name_space(const Value& /*self*/, const Arguments& arguments) {
  Value result = Value::name_space();
  for_each_entry(arguments, [&](const Value& key, const Value& value) { result.set_attribute(key, value); });
  return result;
}

Value raise_exception(const Value& /*self*/, const Arguments& arguments) {
  fail("the template rejects this conversation: {}", to_string(arguments.bind("message")[0]).as_text());
}

Value strftime_now(const Value& /*self*/, const Arguments& arguments) {
  const auto [format] = arguments.bind("format");
  const Prompt& source = format.as_prompt();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);

  constexpr std::size_t kLongestDate = 1024;
  std::string text(kLongestDate, '\0');
  // The leading space tells an empty date from one that does not fit.
  text.resize(std::strftime(text.data(), text.size(), (' ' + source.text).c_str(), &local));
  if (text.empty()) fail("a date must be under {} bytes", kLongestDate);
  Prompt date;
  date.append_rewritten(repair_utf8(text.substr(1)), source, 0, source.text.size());
  return Value::string(std::move(date));
}

constexpr auto kFunctions = std::to_array<NamedBuiltin>({
    {"dict", dict},
    {"namespace", name_space},
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
});

}  // namespace

Builtin find_function(std::string_view name) { return find_builtin(kFunctions, name); }

}  // namespace ratoon::jinja
