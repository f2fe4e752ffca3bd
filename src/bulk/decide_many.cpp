// The library's way into the pipeline that tables go through.
#include "bulk/pipeline.h"
#include "decide/decider.h"
#include "engine/engine.h"
#include "text/field.h"

namespace ratoon {
namespace {

class ContextFeed final : public RowFeed {
 public:
  explicit ContextFeed(std::span<const std::string> contexts) : rest_(contexts) {}

  std::optional<BulkRow> next() override {
    if (rest_.empty()) return {};
    BulkRow row;
    row.context = without_last_line_breaks(rest_.front());
    rest_ = rest_.subspan(1);
    try {
      Field("context").require_text(row.context);
    } catch (const InputError& error) {
      row.reject(error.what());
    }
    return row;
  }

 private:
  std::span<const std::string> rest_;
};

void check_suits_many(const DecideOptions& options) {
  const DecideOptions usual;
  const auto require = [](bool is_usual, std::string_view name) {
    if (!is_usual)
      fail("{} applies to one context at a time: many share their passes, and have no metadata", name);
  };
  require(options.mode == usual.mode, "mode");
  require(options.shared_attention != SharedAttention::off, "shared_attention");
  require(options.branch_batch_size == usual.branch_batch_size, "branch_batch_size");
  require(options.show_prompts == usual.show_prompts, "show_prompts");
}

}  // namespace

std::vector<Outcome> DecisionEngine::decide_many(const Workflow& workflow,
                                                 std::span<const std::string> contexts,
                                                 const DecideOptions& options, LongContexts long_contexts) {
  check_suits_many(options);
  const std::vector<Question> questions = make_query(workflow, {.context = "?"}).questions;
  RowPrompter prompter(impl_->model().prompter, questions, workflow.source(), options,
                       long_contexts == LongContexts::truncate);
  prompter.set_max_context(max_context());

  std::vector<Outcome> outcomes;
  outcomes.reserve(contexts.size());
  const auto collect = [&](std::span<const BulkRow> rows) {
    for (const BulkRow& row : rows) {
      Outcome& outcome = outcomes.emplace_back(Outcome{.error = row.error, .truncated = row.truncated});
      if (row.error.empty())
        outcome.decision = {impl_->model().checkpoint.name, row.answers, prompter.probability_status()};
    }
  };
  ContextFeed feed(contexts);
  impl_->take_turn(options, [&](Engine& engine) {
    if (!contexts.empty()) answer_rows(feed, prompter, engine, questions, options, {.on_rows = collect});
  });
  return outcomes;
}

}  // namespace ratoon
