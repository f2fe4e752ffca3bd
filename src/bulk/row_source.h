#pragma once

#include <deque>
#include <optional>

#include "bulk/row_feed.h"
#include "checkpoint/digest.h"

namespace ratoon {

struct SourceOptions {
  std::string file;                  // "-" is standard input
  std::vector<std::string> columns;  // that form the context; none takes the obvious one
  std::vector<std::string> gold;     // columns that must be there, and must stay out of the context
  TableOptions table;
};

// What a first reading of a whole file finds.
struct Survey {
  std::int64_t rows = 0;
  std::string digest;
};

// In any letter case.
bool has_name(std::span<const std::string> names, std::string_view name);

// Several columns are each shown after their name, as the caller spells it. Throws InputError if all are
// blank.
std::string context_from(const Json& cells, std::span<const std::string> columns);

// Adds a row to the digest of its file, which so does not depend on how the file was saved.
void add_row(Digest& digest, const TableRow& row);

// A table's rows, each with its context.
class RowSource final : public RowFeed {
 public:
  // Throws InputError if the table lacks a column, or if it is unclear which holds the context.
  explicit RowSource(SourceOptions options);

  const TableReader& table() const { return table_; }
  const std::vector<std::string>& context_columns() const { return options_.columns; }
  bool guessed_the_column() const { return guessed_; }

  // Reads the file once more, apart from `next`. A pipe cannot be.
  std::optional<Survey> survey() const;
  // Reads all rows, and keeps for `next` so many, drawn evenly from them and the same ones every time.
  // Returns how many there were.
  std::int64_t sample(int count);

  std::optional<BulkRow> next() override;

 private:
  TableOptions table_options();
  std::string obvious_column() const;
  void check_guess(const Json& cells) const;
  std::optional<TableRow> next_of_sample();

  SourceOptions options_;
  TableReader table_;
  bool guessed_;
  std::optional<std::deque<TableRow>> sample_;
};

}  // namespace ratoon
