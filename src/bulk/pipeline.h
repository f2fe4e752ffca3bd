#pragma once

#include "bulk/row_feed.h"
#include "bulk/row_prompter.h"

namespace ratoon {

class Engine;

struct PipelineHooks {
  // May reject a row before it is computed, or return false to drop it. On the reading thread.
  std::function<bool(BulkRow&)> admit;
  // Once the stems are computed, with the number that the cache had no room for.
  std::function<void(int stems_left_out)> on_start;
  // Finished rows, in their order. On the writing thread.
  std::function<void(std::span<const BulkRow>)> on_rows;
};

// Answers the rest of a source's rows, and returns how many tokens that computed. One thread reads and
// tokenises, this one runs the passes, and a third writes, so that a GPU waits for neither. If reading fails,
// the rows before that are delivered first.
std::int64_t answer_rows(RowFeed& source, const RowPrompter& prompter, Engine& engine,
                         std::span<const Question> questions, const DecideOptions& options,
                         const PipelineHooks& hooks);

}  // namespace ratoon
