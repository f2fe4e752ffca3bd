// table_probe FILE [--column NAME]... [--input-format NAME] [--delimiter CHAR] [--input-encoding NAME]
// [--stalls N]
//   Prints a line of JSON about the table, and then one for each row. Gives up at the Nth stall.
// table_probe --write DELIMITER
//   Turns each line of standard input, a JSON array, into a record of CSV.

#include <iostream>
#include <string>
#include <vector>

#include "ratoon/error.h"
#include "table/csv_writer.h"
#include "table/table_reader.h"

namespace {

using ratoon::Json;

void write_records(char delimiter) {
  for (std::string line; std::getline(std::cin, line);)
    std::cout << ratoon::csv_record(ratoon::parse_json(line, "input").get<Json::array_t>(), delimiter);
}

void print_rows(const std::vector<std::string>& args) {
  ratoon::TableOptions options;
  int stalls = 0;
  for (std::size_t i = 1; i < args.size(); i += 2) {
    const std::string& value = args.at(i + 1);
    if (args[i] == "--column") options.wanted.push_back(value);
    if (args[i] == "--input-format") options.format = value;
    if (args[i] == "--delimiter") options.delimiter = value;
    if (args[i] == "--input-encoding") options.encoding = value;
    if (args[i] == "--stalls") stalls = std::stoi(value);
  }
  options.on_stall = [&] {
    std::cout.flush();
    if (--stalls == 0) throw ratoon::Error("gave up waiting");
  };
  ratoon::TableReader reader(args.at(0), options);
  const Json delimiter = reader.is_json_lines() ? Json() : Json(std::string(1, reader.delimiter()));
  std::cout << Json{{"columns", reader.columns()}, {"delimiter", delimiter}} << '\n';
  while (const auto row = reader.next()) {
    Json wanted = Json::array();
    for (const std::string& name : options.wanted) {
      const Json* cell = ratoon::find_cell(row->cells, name);
      wanted.push_back(cell != nullptr ? *cell : Json());
    }
    std::cout << "{\"number\":" << row->number << ",\"line\":" << row->line
              << ",\"cells\":" << row->cells.dump() << ",\"wanted\":" << wanted.dump()
              << ",\"error\":" << Json(row->error).dump() << "}\n";
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::ios::sync_with_stdio(false);
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.at(0) == "--write") {
    write_records(args.at(1).at(0));
  } else {
    print_rows(args);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return dynamic_cast<const ratoon::InputError*>(&error) != nullptr ? 2 : 1;
}
