#include "decide/result.h"

#include <algorithm>

#include "core/json.h"
#include "decide/answers.h"
#include "decide/names.h"
#include "decide/option_order.h"

namespace ratoon {
namespace {

bool is_single_token(const ScoringTask& task) { return longest_candidate(task) == 1; }

// Calls `visit` with each question and its tasks.
void for_each_question(const PreparedQuery& prepared, const auto& visit) {
  std::span<const ScoringTask> rest = prepared.tasks;
  for (const Question& question : prepared.query.questions) {
    const int count = OptionOrder::count(question, prepared.options);
    visit(question, rest.first(count));
    rest = rest.subspan(count);
  }
}

std::string_view encoding_of(const Question& question, AnswerEncoding encoding) {
  if (question.type() == QuestionType::noul) return "false_true";
  if (encoding == AnswerEncoding::automatic) return "distinct_label_starts";
  return encoding == AnswerEncoding::letters ? "option_ids" : "literal_label_tokens";
}

std::string_view cache_storage(const ScoringReport& report) {
  if (report.shared_branch_batches == 0) return "physically_repeated_per_active_branch";
  return report.repeated_branch_batches == 0 ? "shared_prefix_with_private_suffixes"
                                             : "mixed_shared_and_repeated";
}

Json fallback_of(const EngineStatus& engine, const std::string& kernel) {
  const auto found = engine.fallbacks.find(kernel);
  return found == engine.fallbacks.end() ? Json() : Json(found->second);
}

Json shared_fallback(const PreparedQuery& prepared, const ScoringReport& report) {
  if (prepared.options.shared_attention == SharedAttention::off && report.shared_branch_batches > 0) {
    return "the cache had no room to copy the prefix, so it was shared";
  }
  if (report.shared_prefix_tokens > 0) return {};
  if (prepared.options.mode == DecideMode::independent) return "the mode is independent";
  return prepared.tasks.size() == 1 ? "there is only one question" : "the prompts have no common prefix";
}

Json optimizations(const PreparedQuery& prepared, const ScoringReport& report, const EngineStatus& engine) {
  const GraphStats& graphs = engine.graphs;
  return {
      {"efficient_cache", true},
      {"cuda_graphs", engine.cuda_graphs},
      {"fused_kernels", engine.fused_kernels},
      {"shared_attention", name_of(prepared.options.shared_attention)},
      {"shared_branch_batches", report.shared_branch_batches},
      {"short_branch_batches", report.short_branch_batches},
      {"shared_fallback", shared_fallback(prepared, report)},
      {"specialize_short", prepared.options.specialize_short},
      {"length_aware", prepared.options.length_aware},
      {"reordered", report.reordered},
      {"padded_branch_tokens_before", report.padded_branch_tokens_before},
      {"padded_branch_tokens_after", report.padded_branch_tokens_after},
      {"graph_stats",
       {{"captures", graphs.captures},
        {"replays", graphs.replays},
        {"evictions", graphs.evictions},
        {"bytes", graphs.bytes}}},
      {"graph_entries", graphs.entries},
      {"graph_fallback", fallback_of(engine, "graphs")},
      {"kernel_fallbacks", engine.fallbacks},
  };
}

Json metadata_of(const PreparedQuery& prepared, const ScoringReport& report, const RunRecord& run) {
  Json input_tokens;
  Json encodings;
  Json answer_lengths;
  Json branches;
  for_each_question(prepared, [&](const Question& question, std::span<const ScoringTask> tasks) {
    input_tokens.push_back(tasks[0].prompt.size());
    encodings[question.name()] =
        encoding_of(question, prepared.encodings[tasks.data() - prepared.tasks.data()]);
    branches[question.name()] = tasks.size();
    Json& lengths = answer_lengths[question.name()];
    for (const auto& candidate : tasks[0].candidates) lengths.push_back(candidate.size());
  });
  const MemoryPlan& memory = run.engine.memory;
  return {
      {"mode", name_of(prepared.options.mode)},
      {"device", run.engine.device},
      {"dtype", name_of(run.engine.dtype)},
      {"quantised_weights", run.engine.quantised},
      {"scoring_dtype", name_of(DType::float32)},
      {"attention", run.engine.attention},
      {"model_revision", run.revision.empty() ? Json() : Json(run.revision)},
      {"prompt_format", name_of(prepared.options.prompt_format)},
      {"layout", name_of(prepared.options.layout)},
      {"orders", branches},
      {"temperature", prepared.options.temperature},
      {"branch_batch_size", report.branch_batch_size},
      {"max_context", run.engine.max_context},
      {"memory_bytes", {{"weights", memory.weights}, {"cache", memory.cache}, {"scratch", memory.scratch}}},
      {"shared_prefix_tokens", report.shared_prefix_tokens},
      {"question_input_tokens", input_tokens},
      {"computed_tokens", report.computed_tokens},
      {"forward_calls", report.forward_calls},
      {"generated_tokens", 0},
      {"answer_encoding", encodings},
      {"answer_token_lengths", answer_lengths},
      {"cache_storage", cache_storage(report)},
      {"preparation_ms", prepared.preparation_ms},
      {"prefill_ms", report.prefill_ms},
      {"branch_and_scoring_ms", report.branch_ms},
      {"total_ms", prepared.preparation_ms + run.scoring_ms},
      {"optimizations", optimizations(prepared, report, run.engine)},
  };
}

// The keys that apply when some answer has more than one token.
void add_sequence_metadata(Json& metadata, const PreparedQuery& prepared, const ScoringReport& report,
                           const EngineStatus& engine) {
  Json names = Json::array();
  Json input_tokens;
  for_each_question(prepared, [&](const Question& question, std::span<const ScoringTask> tasks) {
    if (!is_single_token(tasks[0])) return;
    names.push_back(question.name());
    input_tokens.push_back(tasks[0].prompt.size());
  });
  metadata["cache_storage"] = "per_question_prompt_reused_across_label_continuations";
  metadata["label_scoring"] = "sum_of_token_log_probabilities";
  metadata["full_vocabulary_projection_positions"] = report.full_vocabulary_positions;
  metadata["single_token_fields"] = names;
  if (!names.empty()) {
    metadata["single_token_group_metadata"] = {{"shared_prefix_tokens", report.shared_prefix_tokens},
                                               {"question_input_tokens", input_tokens}};
  }
  metadata["optimizations"]["multi_token_suffix_cuda_graphs"] = engine.cuda_graphs;
  metadata["optimizations"]["multi_token_suffix_shared_attention"] = report.shared_branch_batches > 0;
}

Json prompts_of(const PreparedQuery& prepared) {
  const auto tokens_of = [](const ScoringTask& task) {
    return Json{{"token_ids", task.prompt}, {"candidate_ids", task.candidates}};
  };
  Json prompts;
  for_each_question(prepared, [&](const Question& question, std::span<const ScoringTask> tasks) {
    Json& prompt = prompts[question.name()] = tokens_of(tasks[0]);
    for (const ScoringTask& task : tasks.subspan(1)) prompt["other_orders"].push_back(tokens_of(task));
  });
  return prompts;
}

}  // namespace

Decision make_decision(const PreparedQuery& prepared, const Scoring& scoring, const RunRecord& run) {
  Decision decision{run.model, answers_of(prepared.query.questions, scoring.scores, prepared.options),
                    std::string(probability_status(prepared.tasks, prepared.options))};

  Json metadata = metadata_of(prepared, scoring.report, run);
  if (!std::ranges::all_of(prepared.tasks, is_single_token)) {
    add_sequence_metadata(metadata, prepared, scoring.report, run.engine);
  }
  if (prepared.options.show_prompts) metadata["prompts"] = prompts_of(prepared);
  decision.metadata = metadata.dump(-1, ' ', false, Json::error_handler_t::replace);
  return decision;
}

}  // namespace ratoon
