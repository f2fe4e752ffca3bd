#include "cli/flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "decide/names.h"
#include "device/ops.h"
#include "engine/status.h"
#include "policy/request.h"

namespace ratoon {
namespace {

using Takes = Flag::Takes;
using Values = std::vector<std::string>;

constexpr int kMaxThreads = 1024;

// Runs a check of the library's, whose message does not know the flag.
template <class E, class Check>
void blame(std::string_view flag, const Check& check) {
  try {
    check();
  } catch (const E& error) {
    fail<E>("{}: {}", flag, error.what());
  }
}

using ratoon::name_of;
std::string_view name_of(std::optional<DType> type) { return type ? name_of(*type) : "auto"; }

template <class T>
T parse_number(const std::string& flag, const std::string& text, T least, T most) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc() && stop == end && value >= least && value <= most) return value;
  fail(R"({}: must be a {}number from {} to {}, got "{}")", flag, std::is_integral_v<T> ? "whole " : "",
       least, most, text);
}

// One of `choices`, by name.
template <class T>
Flag choice_flag(std::string name, T& target, const std::vector<T>& choices, std::string help) {
  std::vector<std::string_view> names(choices.size());
  std::ranges::transform(choices, names.begin(), [](const T& choice) { return name_of(choice); });
  auto assign = [name, names, choices, &target](const Values& values) {
    const auto found = std::ranges::find(names, values[0]);
    if (found == names.end()) {
      fail(R"({}: must be one of {}, got "{}")", name, fmt::join(names, ", "), values[0]);
    }
    target = choices[found - names.begin()];
  };
  return {std::move(name), Takes::one, fmt::format("{} [{}]", fmt::join(names, "|"), name_of(target)),
          std::move(help), std::move(assign)};
}

Flag fused_kernels_flag(std::optional<Values>& kernels) {
  const auto assign = [&kernels](const Values& names) {
    const bool none = std::ranges::find(names, "none") != names.end();
    if (none && names.size() > 1)
      fail("--fused-kernels: none must stand alone, got {}", fmt::join(names, " "));
    kernels = none ? Values() : names;
    blame<InputError>("--fused-kernels", [&] { check_fused_kernels(kernels); });
  };
  return {"--fused-kernels", Takes::several, "NAME... [all]",
          "Any of rmsnorm, swiglu, rope and residual_norm, or none", assign};
}

}  // namespace

Flag plain_flag(std::string name, bool& target, std::string help) {
  return {std::move(name), Takes::nothing, "", std::move(help), [&target](const Values&) { target = true; }};
}

Flag sign_flag(std::string name, bool& target, std::string help) {
  return {std::move(name), Takes::sign, target ? "[on]" : "[off]", std::move(help),
          [&target](const Values& values) { target = values[0] == "on"; }};
}

Flag sign_flag(std::string name, std::optional<bool>& target, std::string help) {
  return {std::move(name), Takes::sign, "", std::move(help),
          [&target](const Values& values) { target = values[0] == "on"; }};
}

Flag count_flag(std::string name, int& target, std::string help, int most) {
  auto assign = [name, most, &target](const Values& values) {
    target = parse_number(name, values[0], 1, most);
  };
  return {std::move(name), Takes::one, target > 0 ? fmt::format("N [{}]", target) : "N", std::move(help),
          std::move(assign)};
}

template <class T>
Flag range_flag(std::string name, std::optional<T>& target, T least, T most, std::string help) {
  auto assign = [name, least, most, &target](const Values& values) {
    target = parse_number(name, values[0], least, most);
  };
  return {std::move(name), Takes::one, std::is_integral_v<T> ? "N" : "X", std::move(help), std::move(assign)};
}
template Flag range_flag(std::string, std::optional<int>&, int, int, std::string);
template Flag range_flag(std::string, std::optional<std::uint64_t>&, std::uint64_t, std::uint64_t,
                         std::string);
template Flag range_flag(std::string, std::optional<double>&, double, double, std::string);

Flag seconds_flag(std::string name, std::chrono::milliseconds& target, std::string help) {
  using Seconds = std::chrono::duration<double>;
  auto assign = [name, &target](const Values& values) {
    target =
        std::chrono::round<std::chrono::milliseconds>(Seconds(parse_number(name, values[0], 0.001, 86400.0)));
  };
  return {std::move(name), Takes::one, fmt::format("SECONDS [{}]", Seconds(target).count()), std::move(help),
          std::move(assign)};
}

Flag name_flag(std::string name, const std::string& kind, std::string& target, std::string help) {
  // An empty value is usually a script's unset variable, which must not pass for the default.
  auto assign = [name, &target](const Values& values) {
    if (values[0].empty()) fail("{}: must not be empty", name);
    target = values[0];
  };
  return {std::move(name), kind == "FILE" ? Takes::once : Takes::one,
          target.empty() ? kind : fmt::format("{} [{}]", kind, target), std::move(help), std::move(assign)};
}

Flag text_flag(std::string name, std::optional<std::string>& target, std::string help) {
  return {std::move(name), Takes::once, "TEXT", std::move(help),
          [&target](const Values& values) { target = with_unix_line_ends(values[0]); }};
}

Flag repeated_flag(std::string name, const std::string& kind, Values& target, std::string help) {
  auto assign = [name, &target](const Values& values) {
    if (std::ranges::any_of(values, &std::string::empty)) fail("{}: must not be empty", name);
    target = values;
  };
  return {std::move(name), Takes::each, kind, std::move(help), std::move(assign)};
}

Flag list_flag(std::string name, const std::string& kind, std::vector<std::string>& target,
               std::string help) {
  return {std::move(name), Takes::several, kind + "...", std::move(help),
          [&target](const Values& values) { target = values; }};
}

FlagGroup checkpoint_flags(std::string& model, CheckpointOptions& options) {
  return {
      "Model",
      {
          name_flag("--model", "MODEL", model, "A checkpoint folder, or a Hugging Face id"),
          name_flag("--revision", "NAME", options.revision, "A hub model's branch, tag or commit [main]"),
          plain_flag("--local-files-only", options.local_files_only, "Use the hub cache, never the network"),
          name_flag("--chat-template", "FILE", options.chat_template,
                    "Jinja to replace the model's template"),
      }};
}

FlagGroup engine_flags(EngineOptions& options) {
  return {
      "Engine",
      {
          name_flag("--device", "auto|cpu|cuda[:N]", options.device, "auto takes a usable GPU, if any"),
          count_flag("--threads", options.threads, "CPU threads [every core]", kMaxThreads),
          choice_flag("--dtype", options.dtype,
                      {std::nullopt, DType::float32, DType::float16, DType::bfloat16},
                      "Of activations; auto is 16 bits on CUDA, float32 on the CPU"),
          choice_flag("--weights", options.weights,
                      {WeightMode::automatic, WeightMode::fp8, WeightMode::int8, WeightMode::nvfp4},
                      "Quantise them while loading; auto keeps the checkpoint's formats"),
          plain_flag("--exact-activations", options.exact_activations, "Never round activations to 8 bits"),
          choice_flag("--kv-cache", options.kv_cache, {KvCache::automatic, KvCache::fp8, KvCache::tq4},
                      "Of keys and values; auto is the activations' type"),
          count_flag("--max-context", options.max_context,
                     "Tokens to plan memory for [the model's limit, or what fits]"),
          count_flag("--snapshot-budget-mb", options.snapshot_budget_mb,
                     "Memory for a hybrid model's saved states; at least 4 are kept"),
          fused_kernels_flag(options.fused_kernels),
          plain_flag("--portable-kernels", options.portable_kernels,
                     "On a GPU, leave out the kernels that need Hopper"),
          plain_flag("--exact-draft-head", options.exact_draft_head,
                     "On a GPU, draft without a 4-bit copy of the output head"),
          sign_flag("--cuda-graphs", options.cuda_graphs, "Replay passes as CUDA graphs"),
          count_flag("--max-graphs", options.max_graphs, "Graphs to keep, at most"),
          count_flag("--graph-budget-mb", options.graph_budget_mb, "Memory for graphs, at most"),
      }};
}

void check_device_flag(const EngineOptions& options) {
  blame<InputError>("--device", [&] { check_device(options.device, 1); });
  if (!options.device.starts_with("cuda")) return;
  blame<DeviceError>("--device", [&] { open_device(options.device); });
}

void check_context_flag(const EngineOptions& options, int positions) {
  if (options.max_context <= positions) return;
  fail("--max-context: must be at most the model's {} positions, got {}", positions, options.max_context);
}

FlagGroup branch_flags(DecideOptions& options) {
  return {
      "Branches",
      {
          choice_flag("--mode", options.mode, {DecideMode::parallel, DecideMode::independent},
                      "Compute the common prefix once, or each prompt whole"),
          choice_flag("--shared-attention", options.shared_attention,
                      {SharedAttention::automatic, SharedAttention::off, SharedAttention::on},
                      "off gives each branch a copy of the prefix"),
          count_flag("--branch-batch-size", options.branch_batch_size,
                     "Branches in a batch [all that fit; 8 with shared attention off]"),
          sign_flag("--short-attention", options.specialize_short, "Use a smaller tile for up to 16 tokens"),
          sign_flag("--length-grouping", options.length_aware, "Batch branches of similar length together"),
      }};
}

Flag calibration_flag(DecideOptions& options) {
  const auto assign = [&options](const Values& values) {
    if (values[0].empty()) fail("--calibration: must not be empty");
    options.calibration = load_calibration(values[0]);
  };
  return {"--calibration", Takes::once, "FILE", "Apply what `ratoon calibrate` fitted", assign};
}

FlagGroup prompt_flags(DecideOptions& options) {
  return {
      "Prompts",
      {
          choice_flag("--prompt-format", options.prompt_format,
                      {PromptFormat::delimited, PromptFormat::readable, PromptFormat::json},
                      "How the context and question are laid out"),
          choice_flag("--answer-encoding", options.answer_encoding,
                      {AnswerEncoding::automatic, AnswerEncoding::letters, AnswerEncoding::labels},
                      "Score each option's letter or its label; auto goes by their number"),
          choice_flag("--layout", options.layout,
                      {PromptLayout::context_first, PromptLayout::questions_first},
                      "The second computes each question once for a whole file"),
          plain_flag("--debias", options.debias,
                     "Average over rotations of the options, forwards and backwards"),
          count_flag("--max-rotations", options.max_rotations, "Of one question, with --debias"),
          count_flag("--max-input-tokens", options.max_input_tokens, "Refuse a longer prompt [the context]"),
          count_flag("--max-label-tokens", options.max_label_tokens, "Refuse a longer label"),
      }};
}

Flag schedule_flag(ChunkSchedule& schedule) {
  return choice_flag(
      "--schedule", schedule,
      {ChunkSchedule::linear, ChunkSchedule::exponential, ChunkSchedule::ones, ChunkSchedule::zeros},
      "How the pull fades, from the delay to the horizon");
}

}  // namespace ratoon
