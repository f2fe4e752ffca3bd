#include "bulk/row_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "core/files.h"
#include "decide/query.h"
#include "text/blank.h"
#include "text/field.h"

namespace ratoon {
namespace {

std::string cell_text(const Json* cell) {
  if (cell == nullptr || cell->is_null()) return "";
  return cell->is_string() ? without_last_line_breaks(cell->get_ref<const std::string&>()) : cell->dump();
}

}  // namespace

bool has_name(std::span<const std::string> names, std::string_view name) {
  return std::ranges::any_of(names, [&](const std::string& other) { return folded(other) == folded(name); });
}

std::string context_from(const Json& cells, std::span<const std::string> columns) {
  std::vector<std::string> parts;
  bool has_any = false;
  for (const std::string& column : columns) {
    const Json* cell = find_cell(cells, column);
    has_any = has_any || cell != nullptr;
    std::string text = cell_text(cell);
    if (is_blank(text)) continue;
    parts.push_back(columns.size() == 1 ? std::move(text) : fmt::format("{}: {}", column, text));
  }
  if (parts.empty()) {
    fail(R"(there is nothing to decide about: "{}" {} {})", fmt::join(columns, R"(", ")"),
         columns.size() == 1 ? "is" : "are", has_any ? "blank" : "missing");
  }
  return fmt::format("{}", fmt::join(parts, "\n"));
}

void add_row(Digest& digest, const TableRow& row) { digest.add_part(row.cells.dump()); }

RowSource::RowSource(SourceOptions options)
    : options_(std::move(options)),
      table_(options_.file, table_options()),
      guessed_(options_.columns.empty()) {
  if (guessed_) options_.columns = {obvious_column()};
}

TableOptions RowSource::table_options() {
  for (const std::string& column : options_.columns) {
    require_utf8(column, "--column");
    if (has_name({options_.columns.data(), &column}, column))
      fail("--column: {} is given twice", excerpt(column));
    if (has_name(options_.gold, column)) {
      fail("--column: {} holds a question's gold labels, so it cannot be part of the context",
           excerpt(column));
    }
  }
  std::vector<std::string>& wanted = options_.table.wanted = options_.columns;
  wanted.insert(wanted.end(), options_.gold.begin(), options_.gold.end());
  TableOptions table = options_.table;
  table.on_stall = [this] {
    if (on_stall) on_stall();
  };
  return table;
}

std::string RowSource::obvious_column() const {
  std::vector<std::string> others = table_.columns();
  std::erase_if(others, [&](const std::string& column) { return has_name(options_.gold, column); });
  const bool has_text = has_name(others, "text");
  if (has_text != has_name(others, "context")) return has_text ? "text" : "context";
  if (others.size() == 1) return others[0];
  fail("{}: name the column that holds the text with --column; it has {}", table_.name(),
       others.empty() ? "none to choose from" : fmt::format(R"("{}")", fmt::join(others, R"(", ")")));
}

// The guess saw only the first line's keys.
void RowSource::check_guess(const Json& cells) const {
  const std::string& guess = options_.columns[0];
  const bool is_usual = folded(guess) == "text" || folded(guess) == "context";
  for (const auto& [key, value] : cells.items()) {
    if (folded(key) == folded(guess) || has_name(options_.gold, key)) continue;
    if (is_usual && folded(key) != "text" && folded(key) != "context") continue;
    fail("the text may be in {} or in {}; name one with --column", excerpt(guess), excerpt(key));
  }
}

std::optional<Survey> RowSource::survey() const {
  // /dev/stdin may lead to a file, but on some systems shares its position.
  if (options_.file == "-" || options_.file.starts_with("/dev/")) return {};
  if (!std::filesystem::is_regular_file(options_.file)) return {};
  TableReader table(options_.file, options_.table);
  Survey survey;
  Digest digest;
  for (std::optional<TableRow> row; (row = table.next()); ++survey.rows) add_row(digest, *row);
  survey.digest = digest.hex();
  return survey;
}

std::int64_t RowSource::sample(int count) {
  std::deque<TableRow> kept;
  std::mt19937_64 random;
  std::uint64_t seen = 0;
  while (std::optional<TableRow> row = table_.next()) {
    const std::uint64_t place = random() % ++seen;
    if (std::ssize(kept) < count) {
      kept.push_back(std::move(*row));
    } else if (place < kept.size()) {
      kept[place] = std::move(*row);
    }
  }
  std::ranges::sort(kept, {}, &TableRow::number);
  sample_ = std::move(kept);
  return static_cast<std::int64_t>(seen);
}

std::optional<TableRow> RowSource::next_of_sample() {
  if (sample_->empty()) return {};
  TableRow row = std::move(sample_->front());
  sample_->pop_front();
  return row;
}

std::optional<BulkRow> RowSource::next() {
  std::optional<TableRow> read = sample_ ? next_of_sample() : table_.next();
  if (!read) return {};
  BulkRow row{std::move(*read)};
  try {
    if (!row.error.empty()) return row;
    row.context = context_from(row.cells, options_.columns);
    if (guessed_ && table_.is_json_lines()) check_guess(row.cells);
  } catch (const InputError& error) {
    row.reject(error.what());
  }
  return row;
}

}  // namespace ratoon
