// Python's values as Ratoon's. A wrong one is refused by its argument's name.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <filesystem>
#include <limits>
#include <string_view>

#include "bindings.h"
#include "core/error.h"
#include "core/json.h"
#include "decide/names.h"
#include "engine/status.h"

namespace ratoon::python {

[[noreturn]] void refuse_type(std::string_view name, std::string_view expected, nb::handle value);

// A file's name may not be UTF-8, and a message may quote one.
nb::str readable(std::string_view text);

// What json.loads would make of its text.
nb::object to_python(const Json& json);

void convert(nb::handle value, std::string_view name, bool& to);
void convert(nb::handle value, std::string_view name, double& to);
// A lone surrogate becomes bytes that are not UTF-8, which the library refuses in its own words.
void convert(nb::handle value, std::string_view name, std::string& to);
void convert(nb::handle value, std::string_view name, std::filesystem::path& to);

template <std::integral T>
void convert(nb::handle value, std::string_view name, T& to) {
  if (PyIndex_Check(value.ptr()) == 0 || PyBool_Check(value.ptr())) refuse_type(name, "an integer", value);
  const auto number = nb::steal(PyNumber_Index(value.ptr()));
  if (!number.is_valid()) throw nb::python_error();
  if (nb::try_cast(number, to)) return;
  fail("{} must be from {} to {}, not {}", name, std::numeric_limits<T>::min(), std::numeric_limits<T>::max(),
       nb::str(number).c_str());
}

// Enumerations are spelled as their flags are. Each has values from 0 up to this one.
constexpr auto last_of(AnswerEncoding /*any*/) { return AnswerEncoding::automatic; }
constexpr auto last_of(DecideMode /*any*/) { return DecideMode::independent; }
constexpr auto last_of(DType /*any*/) { return DType::bfloat16; }
constexpr auto last_of(KvCache /*any*/) { return KvCache::tq4; }
constexpr auto last_of(PromptFormat /*any*/) { return PromptFormat::json; }
constexpr auto last_of(PromptLayout /*any*/) { return PromptLayout::questions_first; }
constexpr auto last_of(SharedAttention /*any*/) { return SharedAttention::on; }
constexpr auto last_of(WeightMode /*any*/) { return WeightMode::nvfp4; }

template <class T>
  requires std::is_enum_v<T>
void convert(nb::handle value, std::string_view name, T& to) {
  std::string spelled, known;
  convert(value, name, spelled);
  for (int i = 0; i <= static_cast<int>(last_of(to)); ++i) {
    to = static_cast<T>(i);
    if (name_of(to) == spelled) return;
    known += fmt::format("{}'{}'", i > 0 ? ", " : "", name_of(to));
  }
  fail("{} must be one of {}, not {}", name, known, nb::repr(value).c_str());
}

template <class T>
void convert(nb::handle value, std::string_view name, std::vector<T>& to) {
  if (nb::isinstance<nb::str>(value) || nb::isinstance<nb::bytes>(value) || !nb::hasattr(value, "__iter__"))
    refuse_type(name, "a list", value);
  const std::string item_name = fmt::format("each of {}", name);
  for (const nb::handle item : value) convert(item, item_name, to.emplace_back());
}

template <class T>
void convert(nb::handle value, std::string_view name, std::optional<T>& to) {
  if (!value.is_none()) convert(value, name, to.emplace());
}

template <class T>
T as(nb::handle value, std::string_view name) {
  T converted{};
  convert(value, name, converted);
  return converted;
}

// Sets a field if the keyword was given.
template <class T>
void take(const nb::dict& keywords, const char* name, T& field) {
  if (keywords.contains(name)) convert(keywords[name], name, field);
}

}  // namespace ratoon::python
