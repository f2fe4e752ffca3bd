#include "cli/batch_flags.h"

#include "cli/flags.h"

namespace ratoon {

FlagGroup batch_flags(BatchArguments& batch) {
  TableOptions& table = batch.source.table;
  return {
      "Many rows",
      {
          name_flag("--batch", "FILE", batch.source.file, "CSV, TSV or JSON Lines; - is standard input"),
          repeated_flag("--column", "NAME", batch.source.columns,
                        "Holds the context; repeat it for several [text, context or the only one]"),
          plain_flag("--truncate", batch.truncate, "Cut a row that is too long, and mark it"),
          count_flag("--sample", batch.sample, "Try so many random rows, and project the time for all"),
          name_flag("--input-format", "auto|csv|tsv|jsonl", table.format, "Of the input"),
          name_flag("--delimiter", "CHAR", table.delimiter, "Between its cells [found from the file]"),
          name_flag("--input-encoding", "NAME", table.encoding, "Of its text, such as shift_jis"),
          count_flag("--cache-mb", batch.cache_mb, "Memory for the cache [by the model and the free memory]"),
      }};
}

FlagGroup batch_engine_flags(EngineOptions& options) {
  FlagGroup group = engine_flags(options);
  // Saved states are part of --cache-mb.
  std::erase_if(group.flags, [](const Flag& flag) { return flag.name == "--snapshot-budget-mb"; });
  return group;
}

}  // namespace ratoon
