#include "table/column_names.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <unordered_map>

#include "core/error.h"
#include "table/table_reader.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

// The columns that hold the text when the caller names none.
std::span<const std::string> usual_names() {
  static const std::vector<std::string> names = {"text", "context"};
  return names;
}

std::size_t count_folded(std::span<const std::string> cells, std::string_view name) {
  const std::string key = folded(name);
  return std::ranges::count_if(cells, [&](const std::string& cell) { return folded(cell) == key; });
}

std::string listed(std::span<const std::string> names) {
  constexpr std::size_t kMaxNames = 40;
  constexpr std::size_t kMaxBytes = 60;
  std::vector<std::string> shown;
  for (const std::string& name : names.first(std::min(names.size(), kMaxNames)))
    shown.push_back(
        Json(name.size() > kMaxBytes ? repair_utf8(name.substr(0, kMaxBytes)) + "…" : name).dump());
  if (names.size() > kMaxNames) shown.push_back(fmt::format("and {} more", names.size() - kMaxNames));
  return fmt::format("{}", fmt::join(shown, ", "));
}

}  // namespace

std::string_view without_blanks(std::string_view text) {
  while (!text.empty() && is_white_space(character_at(text, 0).code))
    text.remove_prefix(character_at(text, 0).size);
  while (!text.empty() && is_white_space(character_before(text, text.size()).code))
    text.remove_suffix(character_before(text, text.size()).size);
  return text;
}

std::string folded(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) {
    std::string result(without_blanks(text));
    for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return result;
  }
  // This also evens out what looks alike: no-break spaces, separate accents and invisible characters.
  const std::string whole = repair_utf8(text);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(whole.data()),
                   static_cast<utf8proc_ssize_t>(whole.size()), &mapped,
                   static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD |
                                                  UTF8PROC_IGNORE));
  if (size < 0) throw std::bad_alloc();
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(mapped, std::free);
  return std::string(without_blanks({reinterpret_cast<const char*>(mapped), static_cast<std::size_t>(size)}));
}

const Json* find_cell(const Json& cells, std::string_view column) {
  if (!cells.is_object()) return nullptr;
  const auto& members = cells.get_ref<const Json::object_t&>();
  for (const auto& [name, cell] : members) {
    if (name == column) return &cell;
  }
  const std::string key = folded(column);
  const Json::object_t::value_type* found = nullptr;
  for (const auto& member : members) {
    if (folded(member.first) != key) continue;
    if (found != nullptr) {
      fail(R"(the column "{}" could be "{}" or "{}"; spell it as one of them)", column, found->first,
           member.first);
    }
    found = &member;
  }
  return found != nullptr ? &found->second : nullptr;
}

bool has_names(std::span<const std::string> cells, std::span<const std::string> wanted) {
  const auto has = [&](const std::string& name) { return count_folded(cells, name) > 0; };
  return wanted.empty() ? std::ranges::any_of(usual_names(), has) : std::ranges::all_of(wanted, has);
}

ColumnNames::ColumnNames(std::span<const std::string> cells) {
  for (const std::string& cell : cells) {
    spelt_.emplace_back(without_blanks(cell));
    taken_.insert(folded(cell));
  }
  std::unordered_map<std::string, int> uses;
  for (const std::string& name : spelt_) {
    const int use = ++uses[name];
    names_.push_back(name.empty() ? unnamed(names_.size())
                     : use > 1    ? unused(fmt::format("{}_{}", name, use))
                                  : name);
    taken_.insert(folded(names_.back()));
  }
}

std::string ColumnNames::unnamed(std::size_t index) const {
  return unused(fmt::format("column_{}", index + 1));
}

std::string ColumnNames::unused(std::string name) const {
  while (taken_.contains(folded(name))) name += '_';
  return name;
}

void ColumnNames::require(std::span<const std::string> wanted, std::string_view place,
                          std::string_view hint) const {
  for (const std::string& name : wanted.empty() ? usual_names() : wanted) {
    const std::size_t exact = std::ranges::count(spelt_, name);
    if (const std::size_t count = exact > 0 ? exact : count_folded(spelt_, name); count > 1) {
      fail("{}: {} columns are named \"{}\"; rename all but the one that you mean", place, count, name);
    }
    if (!wanted.empty() && count_folded(names_, name) == 0)
      fail("{}: there is no column \"{}\"; the columns are {}{}", place, name, listed(names_), hint);
  }
}

}  // namespace ratoon
