// The input is a table. Its first byte chooses the options.

#include <array>
#include <vector>

#include "fuzz/fuzz.h"
#include "table/csv_writer.h"
#include "table/table_reader.h"
#include "text/unicode.h"

namespace ratoon::fuzz {
namespace {

TableOptions table_options(unsigned choice) {
  constexpr std::array kFormats = {"auto", "auto", "tsv", "jsonl"};
  constexpr std::array kEncodings = {"auto", "auto", "UTF-16LE", "SHIFT_JIS"};
  TableOptions options{.format = kFormats.at(choice % 4), .encoding = kEncodings.at(choice / 4 % 4)};
  if ((choice & 16) != 0) options.wanted = {"text"};
  if ((choice & 35) == 33) options.delimiter = ";";
  return options;
}

void check_table_row(const TableReader& reader, const TableRow& row) {
  // Printing throws if a cell or its name is not UTF-8.
  check(row.cells.dump().starts_with('{'), "a row is an object");
  check(row.error.empty() || row.error.starts_with("line " + std::to_string(row.line) + ": "),
        "an error starts with its row's line");
  check(reader.is_json_lines() || !row.error.empty() || row.cells.size() == reader.columns().size(),
        "a good row has the header's columns");
  for (const Json& cell : row.cells) {
    const std::string record = csv_record({&cell, 1}, ',');
    check(repair_utf8(record) == record && record.find('\0') == std::string::npos, "a record is text");
    const char first = record[record[0] == '"' ? 1 : 0];
    check(first != '=' && first != '@', "no cell is a formula");
  }
}

}  // namespace

extern "C" int fuzz_table(const char* data, std::size_t size) {
  if (size < 1) return 0;
  may_refuse([&] {
    TableReader reader(as_file({data + 1, size - 1}), table_options(static_cast<unsigned char>(data[0])));
    std::vector<std::string> names = reader.columns();
    std::ranges::sort(names);
    check(std::ranges::adjacent_find(names) == names.end(), "the columns' names are all different");
    TableRow last;
    while (const auto row = reader.next()) {
      check(row->number == last.number + 1 && row->line > last.line, "rows come in order");
      check_table_row(reader, *row);
      last = *row;
    }
  });
  return 0;
}

}  // namespace ratoon::fuzz
