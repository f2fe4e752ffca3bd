#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace ratoon {

// Well-formed UTF-8 without the white space around it.
std::string_view without_blanks(std::string_view text);

// Whether a header's cells have all the `wanted` names or, if there are none, "text" or "context".
bool has_names(std::span<const std::string> cells, std::span<const std::string> wanted);

// A header's cells as names that are all different: an empty third one is column_3, and a second "note" is
// note_2.
class ColumnNames {
 public:
  explicit ColumnNames(std::span<const std::string> cells);

  const std::vector<std::string>& all() const { return names_; }

  // For a cell that has no name in the header, or lies beyond it.
  std::string unnamed(std::size_t index) const;

  // Throws an InputError that starts with `place` if a wanted column is missing or could be one of several.
  void require(std::span<const std::string> wanted, std::string_view place, std::string_view hint) const;

 private:
  std::string unused(std::string name) const;

  std::vector<std::string> spelt_;
  std::vector<std::string> names_;
  std::unordered_set<std::string> taken_;  // folded
};

}  // namespace ratoon
