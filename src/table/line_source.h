#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "table/text_source.h"

namespace ratoon {

inline constexpr std::size_t kMaxRecordBytes = 16 << 20;

struct TableLine {
  std::int64_t number = 0;
  std::string text;   // well-formed UTF-8, without its end
  std::string error;  // why that is not what the file has; or empty
};

// A file's lines, of which those not yet dropped can be read again.
class LineSource {
 public:
  LineSource(const std::string& file, const TableOptions& options) : text_(file, options) {}

  const std::string& name() const { return text_.name(); }

  // Waits for the line so many after the first that is kept. Null past the end. It lasts until it is dropped.
  const TableLine* peek(std::size_t index);

  // Whether `peek` would return at once.
  bool has_arrived(std::size_t index);

  void drop(std::size_t count);

 private:
  void read();
  void extend_line(std::string_view part);
  void end_line();

  TextSource text_;
  std::deque<TableLine> lines_;
  TableLine open_;  // the line whose end has not come
  std::int64_t count_ = 0;
  bool after_return_ = false;
  bool fenced_ = false;
  bool ended_ = false;
};

}  // namespace ratoon
