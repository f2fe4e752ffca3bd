#include "table/csv_records.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.h"
#include "text/blank.h"

namespace ratoon {
namespace {

// Twice what a spreadsheet holds. The last cell takes the rest of its line.
constexpr std::size_t kMaxCells = 1 << 15;

constexpr std::string_view kQuoteRule = "put the whole cell in quotes, and double each quote inside it";

class RecordScanner {
 public:
  RecordScanner(LineSource& lines, const CsvDialect& dialect, std::size_t first, std::size_t limit)
      : lines_(lines), dialect_(dialect), first_(first), limit_(limit), at_{first, lines.peek(first)->text} {}

  bool met_stray_quote() const { return stray_quote_; }
  bool met_open_quote() const { return open_quote_; }

  // Without `quoting`, a quote is a character like any other.
  CsvRecord scan(bool quoting) {
    CsvRecord record{.line = lines_.peek(first_)->number, .first = first_};
    record.cells.reserve(dialect_.width);
    for (;; at_.rest.remove_prefix(1)) {
      if (dialect_.spaced) at_.rest = after_spaces(at_.rest);
      const bool last = record.cells.size() + 1 == kMaxCells;
      std::optional<std::string> cell = quoting && !last ? quoted_cell() : std::nullopt;
      if (!cell) {
        cell = at_.rest.substr(0, last ? at_.rest.size() : at_.rest.find(dialect_.delimiter));
        at_.rest.remove_prefix(cell->size());
      }
      record.cells.push_back(std::move(*cell));
      if (at_.rest.empty()) break;
    }
    record.end = at_.line + 1;
    return record;
  }

 private:
  struct Place {
    std::size_t line;
    std::string_view rest;
  };

  static std::string_view after_spaces(std::string_view text) {
    return text.substr(std::min(text.find_first_not_of(' '), text.size()));
  }

  // Moves past a cell in quotes. Stays where it is at any other, such as: "Soon" is not a date.
  std::optional<std::string> quoted_cell() {
    Place at{at_.line, after_spaces(at_.rest)};
    if (!at.rest.starts_with('"')) return std::nullopt;
    at.rest.remove_prefix(1);
    std::string cell;
    while (true) {
      const std::size_t quote = at.rest.find('"');
      cell += at.rest.substr(0, quote);
      if (quote == std::string_view::npos) {
        if (!next_line(at)) break;
        cell += '\n';
        continue;
      }
      at.rest.remove_prefix(quote + 1);
      if (at.rest.starts_with('"')) {
        cell += '"';
        at.rest.remove_prefix(1);
        continue;
      }
      at.rest = after_spaces(at.rest);
      if (at.rest.empty() || at.rest[0] == dialect_.delimiter) {
        at_ = at;
        return cell;
      }
      if (at.line != at_.line) break;
      stray_quote_ = true;
      return std::nullopt;
    }
    open_quote_ = true;
    return std::nullopt;
  }

  bool next_line(Place& at) {
    if (open_quote_ || at.line + 1 >= limit_ || bytes_ > kMaxRecordBytes) return false;
    const TableLine* line = lines_.peek(at.line + 1);
    if (line == nullptr) return false;
    at = {at.line + 1, line->text};
    bytes_ += line->text.size();
    return true;
  }

  LineSource& lines_;
  const CsvDialect& dialect_;
  std::size_t first_;
  std::size_t limit_;
  Place at_;
  std::size_t bytes_ = 0;
  bool stray_quote_ = false;
  bool open_quote_ = false;
};

CsvRecord unquoted_record(LineSource& lines, const CsvDialect& dialect, std::size_t index) {
  return RecordScanner(lines, dialect, index, index + 1).scan(false);
}

// Two stray quotes make a well-formed cell of the rows between them. If each of the record's lines could be a
// row, this counts the delimiters that say so. A comma of prose, with its space, says the opposite.
std::size_t evidence_of_rows(LineSource& lines, const CsvDialect& dialect, const CsvRecord& record) {
  std::size_t evidence = 0;
  for (std::size_t i = record.first; i < record.end; ++i) {
    if (is_blank(lines.peek(i)->text)) continue;
    const CsvRecord row = unquoted_record(lines, dialect, i);
    const bool prose = dialect.delimiter != '\t' &&
                       std::ranges::any_of(row.cells, [](const auto& cell) { return cell.starts_with(' '); });
    if (prose || !row.fits(dialect) || row.cells[0].empty()) return 0;
    if (i > record.first) evidence += dialect.width - 1;
  }
  return evidence;
}

std::string wrong_width(const CsvRecord& record, const CsvDialect& dialect, bool stray_quote) {
  const std::size_t count = record.cells.size();
  const std::size_t lines = record.end - record.first;
  const std::string advice =
      lines > 1     ? fmt::format("its quotes reach to line {}, so check them", record.line + lines - 1)
      : stray_quote ? std::string(kQuoteRule)
      : count > dialect.width ? "a cell that holds the delimiter needs quotes around it"
                              : "add the missing cells, or put quotes around a cell that holds a line break";
  return fmt::format("has {} cell{}, but the header has {}; {}", count, count == 1 ? "" : "s", dialect.width,
                     advice);
}

}  // namespace

std::size_t CsvRecord::filled() const { return cells.size() - std::ranges::count_if(cells, is_blank); }

std::size_t CsvRecord::used() const {
  return cells.rend() - std::find_if_not(cells.rbegin(), cells.rend(), is_blank);
}

bool CsvRecord::fits(const CsvDialect& dialect) const {
  return cells.size() == dialect.width ||
         (cells.size() > dialect.width && cells.size() <= dialect.padded_width && used() <= dialect.width);
}

CsvRecord read_record(LineSource& lines, const CsvDialect& dialect, std::size_t first, std::size_t limit) {
  RecordScanner scanner(lines, dialect, first, limit);
  CsvRecord record = scanner.scan(true);
  std::string problem;
  if (scanner.met_open_quote()) {
    problem = fmt::format("a cell starts with a quote that is not closed; {}", kQuoteRule);
  }
  if (dialect.width > 0) {
    const std::size_t evidence = record.end > first + 1 ? evidence_of_rows(lines, dialect, record) : 0;
    const bool tabs = dialect.delimiter == '\t';
    const bool misfit = !record.fits(dialect);
    // Much TSV has no quoting at all.
    if (tabs && (misfit || !problem.empty() || evidence > 1)) {
      if (CsvRecord plain = unquoted_record(lines, dialect, first); plain.fits(dialect)) {
        record = std::move(plain);
        problem.clear();
      }
    } else if (evidence > (tabs ? 0 : 1)) {
      problem = fmt::format("quotes join it to the lines up to {}, which look like rows of their own; {}",
                            record.line + (record.end - first) - 1, kQuoteRule);
    }
    if (problem.empty() && !record.fits(dialect))
      problem = wrong_width(record, dialect, scanner.met_stray_quote());
  }
  for (std::size_t i = first; i < record.end; ++i) {
    const TableLine& line = *lines.peek(i);
    if (!line.error.empty()) problem = line.error;
  }
  if (!problem.empty()) record.error = fmt::format("line {}: {}", record.line, problem);
  return record;
}

}  // namespace ratoon
