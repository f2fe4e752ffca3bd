// The methods of strings, dicts and `loop`. As in Jinja's sandbox, none changes its object.

#include <algorithm>

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace ratoon::jinja {
namespace {

Integer limit_of(const Value& count) { return count.is(Kind::undefined) ? -1 : count.as_integer(); }

template <Ends ends>
Value stripped(const Value& self, const Arguments& arguments) {
  return strip(self, arguments.bind("chars")[0], ends);
}

template <Casing casing>
Value case_method(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return change_case(self.as_prompt(), casing);
}

template <bool from_right>
Value parts(const Value& self, const Arguments& arguments) {
  const auto [separator, count] = arguments.bind("sep", "maxsplit");
  return Value::list(split(self.as_prompt(), separator, limit_of(count), from_right));
}

Value lines(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::list(split_lines(self.as_prompt()));
}

template <bool at_end>
bool has_affix(const Value& text, const Value& affix) {
  spend_on_bytes(affix.as_text().size());
  return at_end ? text.as_text().ends_with(affix.as_text()) : text.as_text().starts_with(affix.as_text());
}

template <bool at_end>
Value has_any_affix(const Value& self, const Arguments& arguments) {
  const auto [affixes] = arguments.bind("affix");
  if (!affixes.is(Kind::tuple)) return Value::boolean(has_affix<at_end>(self, affixes));
  return Value::boolean(std::ranges::any_of(
      affixes.items(), [&](const Value& affix) { return has_affix<at_end>(self, affix); }));
}

template <bool at_end>
Value without_affix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.bind("affix");
  if (!has_affix<at_end>(self, affix)) return self;
  const std::size_t begin = at_end ? 0 : affix.as_text().size();
  return Value::string(self.as_prompt().slice(begin, begin + self.as_text().size() - affix.as_text().size()));
}

template <bool from_right>
Value position(const Value& self, const Arguments& arguments) {
  const auto [part] = arguments.bind("sub");
  const std::string_view text = self.as_text();
  spend_on_search(text, part.as_text());
  const std::size_t offset = from_right ? text.rfind(part.as_text()) : text.find(part.as_text());
  return Value::integer(offset == kNone ? Integer{-1} : count_characters(text.substr(0, offset)));
}

Value occurrences(const Value& self, const Arguments& arguments) {
  const auto [sub] = arguments.bind("sub");
  const std::string_view text = self.as_text();
  const std::string_view part = sub.as_text();
  if (part.empty()) return Value::integer(count_characters(text) + 1);
  spend_on_search(text, part);
  Integer count = 0;
  for (std::size_t found = text.find(part); found != kNone; found = text.find(part, found + part.size()))
    ++count;
  spend(count);
  return Value::integer(count);
}

Value replace_method(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind("old", "new", "count");
  return replace(self.as_prompt(), old.as_text(), replacement.as_prompt(), limit_of(count));
}

Value join_method(const Value& self, const Arguments& arguments) {
  return join(iterate(arguments.bind("iterable")[0]).items(), self.as_prompt());
}

Value format_method(const Value& self, const Arguments& arguments) {
  return format_braces(self.as_prompt(), arguments);
}

constexpr auto kStringMethods = std::to_array<NamedBuiltin>({
    {"capitalize", case_method<Casing::capitalized>},
    {"count", occurrences},
    {"endswith", has_any_affix<true>},
    {"find", position<false>},
    {"format", format_method},
    {"join", join_method},
    {"lower", case_method<Casing::lower>},
    {"lstrip", stripped<Ends::left>},
    {"removeprefix", without_affix<false>},
    {"removesuffix", without_affix<true>},
    {"replace", replace_method},
    {"rfind", position<true>},
    {"rsplit", parts<true>},
    {"rstrip", stripped<Ends::right>},
    {"split", parts<false>},
    {"splitlines", lines},
    {"startswith", has_any_affix<false>},
    {"strip", stripped<Ends::both>},
    {"title", case_method<Casing::title>},
    {"upper", case_method<Casing::upper>},
});

Value dict_get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  const Value* entry = self.find(key);
  return entry != nullptr ? *entry : arguments.values.size() > 1 ? fallback : Value::none();
}

Value dict_items(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::list(entries(self));
}

Value dict_keys(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::list(self.keys());
}

Value dict_values(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::list(self.items());
}

constexpr auto kDictMethods = std::to_array<NamedBuiltin>({
    {"get", dict_get},
    {"items", dict_items},
    {"keys", dict_keys},
    {"values", dict_values},
});

Value cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional().empty()) fail("'cycle' takes at least one value");
  return arguments.values[self.loop_index() % arguments.positional().size()];
}

}  // namespace

Builtin find_method(Kind kind, std::string_view name) {
  if (kind == Kind::string) return find_builtin(kStringMethods, name);
  if (kind == Kind::dict) return find_builtin(kDictMethods, name);
  return kind == Kind::loop && name == "cycle" ? cycle : nullptr;
}

}  // namespace ratoon::jinja
