#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace ratoon {

struct TableRow {
  std::int64_t number = 0;  // from 1; empty rows, titles and the header have none
  std::int64_t line = 0;    // where it starts in the file
  // By column, as the file spells them: strings, or in JSON Lines any values. Of a bad row, all that could be
  // read, so that nothing is lost: surplus cells are column_N, and a line of bad JSON is raw_line.
  Json cells = Json::object();
  std::string error;  // why the row is bad, starting with its line; or empty
};

struct TableOptions {
  // Columns that the caller needs. They tell the header from a title above it.
  std::vector<std::string> wanted;
  std::string format = "auto";    // or csv, tsv or jsonl
  std::string delimiter;          // of CSV; empty finds it
  std::string encoding = "auto";  // or a name that iconv knows
  // Called every tenth of a second while a pipe has nothing to give. What it throws leaves `next`.
  std::function<void()> on_stall;
};

// Reads CSV, TSV or JSON Lines a row at a time, in constant memory. The file's text comes out as UTF-8 with
// LF.
class TableReader {
 public:
  // "-" is standard input. Reads as far as the header. Throws InputError if this is no table.
  TableReader(const std::string& file, const TableOptions& options);
  ~TableReader();

  const std::string& name() const;  // for messages
  // The header's, all different and none empty; or the keys of the first object of JSON Lines.
  const std::vector<std::string>& columns() const;
  bool is_json_lines() const;
  char delimiter() const;  // 0 for JSON Lines

  // Throws InputError only where the rest of the file cannot be trusted.
  std::optional<TableRow> next();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Text as people mean it when they type a name or a label: in one letter case, without surrounding blanks.
std::string folded(std::string_view text);

// The cell of the column with this name, or else with one that folds to the same. Null if there is none.
// Throws InputError if several fold to it and none is exact.
const Json* find_cell(const Json& cells, std::string_view column);

}  // namespace ratoon
