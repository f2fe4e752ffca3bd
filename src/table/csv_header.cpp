// Reads the sample once with each delimiter, and asks which record of which reading heads the table: the
// first that has the wanted names, or else the first that has the shape of the rows below it.

#include "table/csv_header.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "table/column_names.h"

namespace ratoon {
namespace {

constexpr std::size_t kMaxTitles = 100;

// Also a date or a time.
bool is_figure(std::string_view cell) {
  return cell.find_first_of("0123456789") != std::string_view::npos &&
         cell.find_first_not_of("0123456789+-.,:/ ") == std::string_view::npos;
}

bool is_sentence(std::string_view cell) {
  cell = without_blanks(cell);
  const auto spaces = std::ranges::count(cell, ' ');
  return spaces >= 3 || cell.size() > 60 || cell.ends_with("。") ||
         (spaces > 0 && std::string_view(".?!").find(cell.back()) != std::string_view::npos);
}

// A record as it would be if it were the header.
struct Heading {
  char delimiter;
  std::span<const CsvRecord> above;
  const CsvRecord* record;
  std::span<const CsvRecord> below;

  bool any(bool (*test)(std::string_view)) const { return std::ranges::any_of(record->cells, test); }
  bool is_comment() const { return record->cells[0].starts_with("# ") || record->cells[0].starts_with("##"); }
  bool is_title() const { return is_comment() || without_blanks(record->cells[0]).ends_with(':'); }
  bool looks_like_data() const { return any(is_figure) || any(is_sentence); }

  bool is_spaced() const {
    const auto rest = std::span(record->cells).first(std::max<std::size_t>(record->used(), 1)).subspan(1);
    return !rest.empty() && std::ranges::all_of(rest, [](const auto& cell) { return cell.starts_with(' '); });
  }

  // The share of the rows that have its width.
  double fit() const {
    const auto fitting = std::ranges::count_if(below, [&](const CsvRecord& row) {
      return row.cells.size() >= record->used() && row.used() <= record->cells.size();
    });
    return below.empty() ? 0 : static_cast<double>(fitting) / static_cast<double>(below.size());
  }

  // A word with only figures under it is surely a column's name.
  bool heads_figures() const {
    for (std::size_t i = 0; i < record->used() && !below.empty() && !looks_like_data(); ++i) {
      const auto has_figure = [i](const CsvRecord& row) {
        return i < row.cells.size() && is_figure(row.cells[i]);
      };
      if (!record->cells[i].empty() && std::ranges::all_of(below, has_figure)) return true;
    }
    return false;
  }

  // Whether most rows are split where prose would not be, which has a space after each comma.
  bool heads_cells() const {
    const std::size_t split = std::ranges::count_if(
        below, [](const CsvRecord& row) { return row.cells.size() > 1 && !row.cells[1].starts_with(' '); });
    return split * 2 > below.size();
  }

  // Several words, then one word, then longer texts: as likely a title and a header as a header and a row.
  bool may_be_title_of_column() const {
    const auto has_words = [](const CsvRecord& row) {
      return row.used() > 1 || without_blanks(row.cells[0]).find(' ') != std::string_view::npos;
    };
    if (record->used() != 1 || below.size() < 2 || !has_words(*record) || has_words(below[0])) return false;
    const std::size_t texts = std::ranges::count_if(below, has_words);
    return !Heading{delimiter, {}, below.data()}.looks_like_data() && texts * 2 > below.size() - 1;
  }

  bool has_shape_of_header() const {
    if (record->filled() < 2 || is_title()) return false;
    // Under a header of one cell, this is a text with commas.
    if (!above.empty() && (looks_like_data() || is_spaced() || !heads_cells())) return false;
    // A title that a spreadsheet padded is as wide as the rows, but emptier.
    if (!below.empty() && record->used() < below[0].used() &&
        !Heading{delimiter, {}, &below[0]}.looks_like_data())
      return false;
    return below.empty() || fit() > 0.5;
  }

  bool precedes(const Heading& other) const {
    return std::tuple(is_comment(), record->first, -fit(), other.record->filled()) <
           std::tuple(other.is_comment(), other.record->first, -other.fit(), record->filled());
  }
};

template <class Test>
const Heading* first_heading(const std::vector<Heading>& headings, const Test& test) {
  const Heading* best = nullptr;
  for (const Heading& heading : headings) {
    if (test(heading) && (best == nullptr || heading.precedes(*best))) best = &heading;
  }
  return best;
}

const Heading* by_names(const std::vector<Heading>& headings, std::span<const std::string> wanted) {
  const auto is_named = [&](const Heading& heading) { return has_names(heading.record->cells, wanted); };
  const Heading* first = first_heading(headings, is_named);
  if (first == nullptr || (first->record->filled() > 1 && first->fit() > 0.5)) return first;
  // A title may have the name too.
  const Heading* wider = first_heading(headings, [&](const Heading& heading) {
    return heading.record->filled() > first->record->filled() && heading.above.size() < 10 &&
           is_named(heading) && heading.has_shape_of_header();
  });
  return wider != nullptr ? wider : first;
}

// Whether `named` is a row of the table that `shaped` heads, in which a value happens to be a wanted name.
bool is_row_of(const Heading& named, const Heading& shaped) {
  if (shaped.record->first >= named.record->first || named.heads_figures()) return false;
  if (named.delimiter != shaped.delimiter) return named.delimiter == kNoDelimiter && shaped.heads_figures();
  if (shaped.is_spaced() != named.is_spaced()) return false;
  if (named.looks_like_data()) return shaped.record->used() >= named.record->used();
  const bool after_gap = named.above.back().end < named.record->first;
  return !after_gap && !shaped.looks_like_data() && shaped.record->filled() >= named.record->filled();
}

// Whether what lies right above it is too much like rows to be passed over in silence.
bool follows_rows(const Heading& named) {
  // As in: Text, please.
  const bool prose = named.is_spaced() && !named.heads_figures();
  if (prose && !named.above.empty() && named.fit() <= 0.5) return true;
  const std::size_t enough = prose ? 1 : named.record->used() == 1 ? 2 : 3;
  if (named.above.size() < enough) return false;
  const CsvRecord* next = named.record;
  for (std::size_t i = 0; i < enough; ++i, --next) {
    const Heading row{named.delimiter, {}, next - 1};
    if (row.record->end != next->first || row.is_title() || row.record->used() != named.record->used())
      return false;
  }
  return true;
}

// For a table with one column, or with mostly bad rows.
const Heading* by_position(const std::vector<Heading>& headings) {
  const Heading* first = first_heading(
      headings, [&](const Heading& heading) { return heading.delimiter == headings.back().delimiter; });
  if (first == nullptr) return nullptr;
  const Heading* split = first_heading(headings, [&](const Heading& heading) {
    return heading.record->first == first->record->first && heading.delimiter != kNoDelimiter &&
           !heading.is_spaced() && !heading.any(is_sentence);
  });
  if (split != nullptr) first = split;
  if (first->record->filled() > 1 || first->below.size() < 2) return first;
  // A title of several words, an empty row, and then a name of one.
  const CsvRecord& next = first->below[0];
  const bool titled = first->record->cells[0].find(' ') != std::string::npos &&
                      next.first > first->record->end && next.end == first->below[1].first &&
                      next.cells[0].find(' ') == std::string::npos;
  const auto under = std::ranges::find(headings, &next, &Heading::record);
  return titled && under != headings.end() ? &*under : first;
}

CsvDialect dialect_of(const Heading& heading) {
  const CsvRecord& header = *heading.record;
  CsvDialect dialect{heading.delimiter, heading.is_spaced(), header.used(), header.cells.size()};
  std::map<std::size_t, std::size_t> padded;  // rows, by their number of cells
  for (const CsvRecord& row : heading.below) {
    // A last column without a name counts if it holds anything.
    if (row.cells.size() <= header.cells.size()) dialect.width = std::max(dialect.width, row.used());
    if (row.used() <= header.cells.size()) ++padded[row.cells.size()];
  }
  // An empty cell too many is harmless if most rows have it. In one row, it may mean that cells have shifted.
  for (const auto& [size, rows] : padded) {
    if (rows * 2 > heading.below.size()) dialect.padded_width = std::max(dialect.padded_width, size);
  }
  return dialect;
}

}  // namespace

char declared_delimiter(std::string_view line) {
  if (line.starts_with("\"sep=")) line.remove_prefix(1);
  if (line.size() < 5 || !(line.starts_with("sep=") || line.starts_with("SEP="))) return 0;
  const char delimiter = line[4];
  const bool padded = line.find_first_not_of(std::string{delimiter, '"', ' '}, 5) == std::string_view::npos;
  return padded && delimiter != '"' && delimiter != ' ' && (delimiter & 0x80) == 0 ? delimiter : '\0';
}

std::optional<CsvHeader> find_header(LineSource& lines, std::size_t sample, std::string delimiters,
                                     std::span<const std::string> wanted) {
  const char declared = sample > 0 ? declared_delimiter(lines.peek(0)->text) : '\0';
  if (declared != 0 && delimiters.size() > 1) delimiters = {declared};

  std::vector<std::vector<CsvRecord>> readings(delimiters.size());
  std::vector<Heading> headings;
  for (std::size_t d = 0; d < delimiters.size(); ++d) {
    for (std::size_t at = declared != 0 ? 1 : 0; at < sample;) {
      CsvRecord record = read_record(lines, {delimiters[d]}, at, sample);
      at = record.end;
      if (record.used() > 0) readings[d].push_back(std::move(record));
    }
    const std::span<const CsvRecord> records = readings[d];
    for (std::size_t i = 0; i < std::min(records.size(), kMaxTitles); ++i) {
      if (records[i].cells.size() > 1 || delimiters[d] == delimiters.back())
        headings.push_back({delimiters[d], records.first(i), &records[i], records.subspan(i + 1)});
    }
  }

  const Heading* named = by_names(headings, wanted);
  const Heading* shaped = first_heading(headings, [](const Heading& h) { return h.has_shape_of_header(); });
  const bool is_row =
      named != nullptr && (follows_rows(*named) || (shaped != nullptr && is_row_of(*named, *shaped)));
  const Heading* best = named != nullptr && !is_row ? named
                        : shaped != nullptr         ? shaped
                                                    : by_position(headings);
  if (best == nullptr) return std::nullopt;
  return CsvHeader{.dialect = dialect_of(*best),
                   .record = *best->record,
                   .named = best == named,
                   .looks_like_data = best->looks_like_data(),
                   .rows = best->below.size(),
                   .other_line = is_row ? named->record->line : 0,
                   .rival_line = best->may_be_title_of_column() ? best->below[0].line : 0};
}

}  // namespace ratoon
