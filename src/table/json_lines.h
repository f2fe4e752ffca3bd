#pragma once

#include <string>
#include <vector>

#include "table/line_source.h"
#include "table/table_reader.h"

namespace ratoon {

// A line that is not blank as a row, without its number. A bad one is kept in the cell "raw_line".
TableRow json_row(const TableLine& line);

// What the first lines of a file would be as JSON Lines.
class JsonSample {
 public:
  JsonSample(LineSource& lines, std::size_t sample);

  bool starts_as_json() const;
  // With `expected`, as from the file's extension, a single object will do.
  bool looks_like_json_lines(bool expected) const;

  bool has_row() const { return objects_ + strings_ > 0; }
  const std::vector<std::string>& keys() const { return keys_; }

  // Throws an InputError with directions if this is one JSON document, and not one for each line.
  void refuse_document(std::string_view name) const;

 private:
  std::vector<std::string_view> texts_;  // those that are not blank
  std::vector<std::string> keys_;
  std::size_t objects_ = 0;
  std::size_t strings_ = 0;
};

}  // namespace ratoon
