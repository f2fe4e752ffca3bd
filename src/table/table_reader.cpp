#include "table/table_reader.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <utility>

#include "core/error.h"
#include "table/column_names.h"
#include "table/csv_header.h"
#include "table/json_lines.h"
#include "text/blank.h"

namespace ratoon {
namespace {

constexpr std::size_t kSampleLines = 500;
constexpr std::size_t kSampleBytes = 1 << 20;

char parse_delimiter(const std::string& value) {
  const std::string word = folded(value);
  if (word == "tab" || word == "\\t") return '\t';
  if (word == "comma") return ',';
  if (word == "semicolon") return ';';
  const auto c = static_cast<unsigned char>(value[0]);
  if (value.size() != 1 || c >= 0x80 || std::isalnum(c) != 0 || c == '"' || c == ' ' || c == '\r' ||
      c == '\n')
    fail("--delimiter: must be tab, comma, semicolon or one punctuation mark other than \", got \"{}\"",
         value);
  return value[0];
}

// What the options and the file's name say, before any of it is read.
struct TableHints {
  std::string format;
  std::string delimiters;  // to try
  bool named_as_csv;
  bool named_as_json;

  TableHints(const std::string& file, const TableOptions& options) : format(folded(options.format)) {
    if (format != "auto" && format != "csv" && format != "tsv" && format != "jsonl")
      fail("--input-format: must be auto, csv, tsv or jsonl, got \"{}\"", options.format);
    const std::string extension = folded(std::filesystem::path(file).extension().string());
    named_as_csv = extension == ".csv" || extension == ".tsv";
    named_as_json = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
    delimiters = std::string(extension == ".tsv" ? "\t,;|" : ",;\t|") + kNoDelimiter;
    if (format == "tsv") delimiters = "\t";
    if (options.delimiter.empty()) return;
    delimiters = {parse_delimiter(options.delimiter)};
    if (format == "jsonl" || (format == "tsv" && delimiters != "\t"))
      fail("--delimiter does not go with --input-format {}", format);
    format = "csv";
  }
};

std::vector<std::string> folded_names(const CsvRecord& record) {
  std::vector<std::string> names;
  for (std::size_t i = 0, used = record.used(); i < used; ++i) names.push_back(folded(record.cells[i]));
  return names;
}

}  // namespace

struct TableReader::Impl {
  TableHints hints;
  LineSource lines;
  std::vector<std::string> columns;
  std::int64_t rows = 0;
  // JSON Lines have none of these.
  std::optional<CsvHeader> header;
  std::optional<ColumnNames> names;
  std::vector<std::string> header_names;

  Impl(const std::string& file, const TableOptions& options) : hints(file, options), lines(file, options) {
    std::size_t sample = 0;
    for (std::size_t bytes = 0; sample < kSampleLines && bytes < kSampleBytes;) {
      if (!lines.has_arrived(sample) && settle(sample, options.wanted, false)) return;
      const TableLine* line = lines.peek(sample);
      if (line == nullptr) break;
      if (sample == 0 && is_blank(line->text)) {
        lines.drop(1);
      } else {
        bytes += line->text.size();
        ++sample;
      }
    }
    if (!settle(sample, options.wanted, true)) fail("{}: is empty", lines.name());
  }

  // Chooses how to read the file by its first `sample` lines, unless more may come and are needed.
  bool settle(std::size_t sample, const std::vector<std::string>& wanted, bool complete) {
    if (sample == 0) return false;
    const JsonSample json(lines, sample);
    const bool automatic = hints.format == "auto";
    bool is_json = hints.format == "jsonl" || (automatic && json.starts_as_json());
    std::optional<CsvHeader> found;
    if (!is_json) {
      found = find_header(lines, sample, hints.delimiters, wanted);
      const bool surely_csv =
          hints.named_as_csv || (found && found->named && found->record.first == 0 && !hints.named_as_json);
      is_json = automatic && !surely_csv && json.looks_like_json_lines(hints.named_as_json);
    }
    if (is_json) {
      if (!complete && !json.has_row()) return false;
      json.refuse_document(lines.name());
      columns = json.keys();
      return true;
    }
    if (!found) return false;
    // Until some rows have come, a header without the wanted names may be a title.
    const bool likely =
        found->named || (wanted.empty() && found->record.cells[0].find(' ') == std::string::npos);
    if (!complete && found->rows < (likely ? 1 : 5)) return false;
    header = std::move(found);
    take_header(wanted);
    return true;
  }

  void take_header(const std::vector<std::string>& wanted) {
    const CsvRecord& record = header->record;
    if (!record.error.empty()) fail("{}: {}", lines.name(), record.error);
    const std::string place = fmt::format("{}: line {}", lines.name(), record.line);
    std::string hint;
    if (header->other_line != 0) {
      hint = fmt::format(". If the header is line {}, delete the lines above it", header->other_line);
    } else if (header->looks_like_data) {
      hint = ". The file seems to have no header: add a first line that names the columns";
    } else if (header->dialect.delimiter == kNoDelimiter) {
      hint = ". If that is several, name the --delimiter between them";
    }
    names.emplace(std::span(record.cells).first(header->dialect.width));
    names->require(wanted, place, hint);
    columns = names->all();
    if (wanted.empty() && header->rival_line != 0) {
      fail("{}: this or line {} may be the header; give the column's name as --column", place,
           header->rival_line);
    }
    if (wanted.empty() && columns.size() == 1 && header->looks_like_data) {
      fail(
          "{}: the file seems to have no header; add a first line that says text, or if this line is the "
          "header, give it as --column",
          place);
    }
    header_names = folded_names(record);
    lines.drop(record.end);
  }

  // Files that were joined have their headers in the middle.
  bool repeats_header(const CsvRecord& record) const {
    if (record.used() != header_names.size()) return false;
    if (header_names.size() == 1) return record.cells == header->record.cells;
    if (std::ranges::find(header_names, folded(record.cells[0])) == header_names.end()) return false;
    const std::vector<std::string> found = folded_names(record);
    if (found == header_names) return true;
    if (std::ranges::is_permutation(found, header_names)) {
      fail("{}: line {}: the header comes again with its columns in another order; split the file there",
           lines.name(), record.line);
    }
    return false;
  }

  // These two take the next line or record, which may turn out to be no row.
  std::optional<TableRow> take_json_line() {
    const TableLine& line = *lines.peek(0);
    std::optional<TableRow> row;
    if (!is_blank(line.text) || !line.error.empty()) row = json_row(line);
    lines.drop(1);
    return row;
  }

  std::optional<TableRow> take_record() {
    CsvRecord record = read_record(lines, header->dialect);
    const TableLine& line = *lines.peek(0);
    const bool skipped = (record.used() == 0 && line.error.empty()) || repeats_header(record) ||
                         declared_delimiter(line.text) == header->dialect.delimiter;
    lines.drop(record.end);
    if (skipped) return std::nullopt;
    const std::size_t count = std::max(columns.size(), record.used());
    record.cells.resize(count);
    Json::object_t cells;
    cells.reserve(count);
    for (std::size_t i = 0; i < count; ++i)
      cells.emplace_back(i < columns.size() ? columns[i] : names->unnamed(i), std::move(record.cells[i]));
    return TableRow{.line = record.line, .cells = std::move(cells), .error = std::move(record.error)};
  }
};

TableReader::TableReader(const std::string& file, const TableOptions& options)
    : impl_(std::make_unique<Impl>(file, options)) {}

TableReader::~TableReader() = default;

const std::string& TableReader::name() const { return impl_->lines.name(); }

const std::vector<std::string>& TableReader::columns() const { return impl_->columns; }

bool TableReader::is_json_lines() const { return !impl_->header; }

char TableReader::delimiter() const {
  if (is_json_lines()) return 0;
  const char delimiter = impl_->header->dialect.delimiter;
  return delimiter == kNoDelimiter ? impl_->hints.delimiters[0] : delimiter;
}

std::optional<TableRow> TableReader::next() {
  while (impl_->lines.peek(0) != nullptr) {
    std::optional<TableRow> row = is_json_lines() ? impl_->take_json_line() : impl_->take_record();
    if (!row) continue;
    row->number = ++impl_->rows;
    return row;
  }
  return std::nullopt;
}

}  // namespace ratoon
