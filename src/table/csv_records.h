#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "table/line_source.h"

namespace ratoon {

// The delimiter of a file with one column. No line holds it, so commas are text.
inline constexpr char kNoDelimiter = '\n';

struct CsvDialect {
  char delimiter = ',';
  bool spaced = false;           // spaces after a delimiter are not part of the cell
  std::size_t width = 0;         // the number of columns, or 0 until that is known
  std::size_t padded_width = 0;  // with the empty ones that may follow them
};

struct CsvRecord {
  std::vector<std::string> cells;
  std::int64_t line = 0;
  std::size_t first = 0;  // its lines, as `peek` counts them
  std::size_t end = 0;
  std::string error;  // starts with a line

  std::size_t filled() const;  // cells that are not blank
  std::size_t used() const;    // cells up to the last of those
  bool fits(const CsvDialect& dialect) const;
};

// The record that starts at the line `first`, which must exist. Reads no line from `limit` on, and drops
// none. A quote that is not closed spoils its own line alone.
CsvRecord read_record(LineSource& lines, const CsvDialect& dialect, std::size_t first = 0,
                      std::size_t limit = 100'000);

}  // namespace ratoon
