#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "table/csv_records.h"

namespace ratoon {

struct CsvHeader {
  CsvDialect dialect;
  CsvRecord record;
  bool named = false;  // it has the wanted names
  bool looks_like_data = false;
  std::size_t rows = 0;         // in the sample, below it
  std::int64_t other_line = 0;  // a line further down that has the names, but seems to be a row
  std::int64_t rival_line = 0;  // the first row of a lone column, if it may be the header and this a title
};

// The delimiter that Excel's line "sep=;" names, or 0 for any other line.
char declared_delimiter(std::string_view line);

// Finds the header and the dialect in the first `sample` lines. `delimiters` are those to try, the likeliest
// first. Nothing if the lines are all empty.
std::optional<CsvHeader> find_header(LineSource& lines, std::size_t sample, std::string delimiters,
                                     std::span<const std::string> wanted);

}  // namespace ratoon
