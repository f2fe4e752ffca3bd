// Keywords as option structs. ratoon/_options.py has their types, and refuses any that is not known.
#include "decide/prompter.h"
#include "engine/engine.h"
#include "ratoon/policy.h"
#include "ratoon/session.h"
#include "values.h"

namespace ratoon::python {
namespace {

using Path = std::filesystem::path;

EngineOptions engine_options(const nb::dict& given) {
  EngineOptions options;
  take(given, "device", options.device);
  take(given, "threads", options.threads);
  take(given, "dtype", options.dtype);
  take(given, "max_context", options.max_context);
  take(given, "fused_kernels", options.fused_kernels);
  take(given, "cuda_graphs", options.cuda_graphs);
  take(given, "max_graphs", options.max_graphs);
  take(given, "graph_budget_mb", options.graph_budget_mb);
  take(given, "warm_up", options.warm_up);
  take(given, "kv_cache", options.kv_cache);
  take(given, "snapshot_budget_mb", options.snapshot_budget_mb);
  take(given, "weights", options.weights);
  take(given, "exact_activations", options.exact_activations);
  take(given, "exact_draft_head", options.exact_draft_head);
  take(given, "portable_kernels", options.portable_kernels);
  check_options(options);
  return options;
}

CheckpointOptions checkpoint_options(const nb::dict& given) {
  CheckpointOptions options;
  std::optional<std::string> revision;
  std::optional<Path> chat_template, mtp;
  take(given, "revision", revision);
  take(given, "local_files_only", options.local_files_only);
  take(given, "chat_template", chat_template);
  take(given, "progress", options.progress);
  take(given, "mtp", mtp);
  options.revision = revision.value_or("");
  options.chat_template = chat_template.value_or("");
  options.mtp = mtp.value_or("");
  return options;
}

DecideOptions decide_options(const nb::dict& given, DecideOptions options) {
  take(given, "mode", options.mode);
  take(given, "shared_attention", options.shared_attention);
  take(given, "branch_batch_size", options.branch_batch_size);
  take(given, "specialize_short", options.specialize_short);
  take(given, "length_aware", options.length_aware);
  take(given, "temperature", options.temperature);
  take(given, "label_mass", options.label_mass);
  take(given, "prompt_format", options.prompt_format);
  take(given, "answer_encoding", options.answer_encoding);
  take(given, "max_label_tokens", options.max_label_tokens);
  take(given, "max_input_tokens", options.max_input_tokens);
  take(given, "show_prompts", options.show_prompts);
  take(given, "layout", options.layout);
  take(given, "debias", options.debias);
  take(given, "max_rotations", options.max_rotations);
  if (given.contains("calibration")) {
    const auto file = as<std::optional<Path>>(given["calibration"], "calibration");
    options.calibration = file ? load_calibration(*file) : nullptr;
  }
  check_options(options);
  return options;
}

DecodeOptions decode_options(const nb::dict& given) {
  DecodeOptions options;
  take(given, "max_new_tokens", options.max_tokens);
  take(given, "K", options.draft_tokens);
  take(given, "max_tokens", options.max_tokens);
  take(given, "draft_tokens", options.draft_tokens);
  take(given, "end_tokens", options.end_tokens);
  take(given, "repetition_penalty", options.sampling.repetition_penalty);
  take(given, "presence_penalty", options.sampling.presence_penalty);
  take(given, "frequency_penalty", options.sampling.frequency_penalty);
  take(given, "temperature", options.sampling.temperature);
  take(given, "top_k", options.sampling.top_k);
  take(given, "top_p", options.sampling.top_p);
  take(given, "min_p", options.sampling.min_p);
  take(given, "seed", options.sampling.seed);
  return options;
}

PolicyOptions policy_options(const nb::dict& given) {
  PolicyOptions options;
  const auto take_path = [&](const char* name, std::string& field) {
    std::optional<Path> path;
    take(given, name, path);
    field = path.value_or("");
  };
  take_path("preset", options.preset);
  take_path("norm_stats", options.norm_stats);
  take_path("tokenizer", options.tokenizer);
  take_path("action_tokenizer", options.action_tokenizer);
  take_path("adapter", options.adapter);
  std::optional<std::string> default_prompt;
  take(given, "default_prompt", default_prompt);
  options.default_prompt = default_prompt.value_or("");
  std::optional<std::string> embodiment;
  take(given, "embodiment", embodiment);
  options.embodiment = embodiment.value_or("");
  take(given, "optional_cameras", options.optional_cameras);
  take(given, "chunk_length", options.chunk_length);
  take(given, "flow_steps", options.flow_steps);
  take(given, "letterbox", options.letterbox);
  take(given, "lerobot_0_4", options.lerobot_0_4);
  return options;
}

}  // namespace

void bind_options(nb::module_& module) {
  nb::class_<EngineOptions>(module, "EngineOptions").def(nb::new_(&engine_options));
  nb::class_<CheckpointOptions>(module, "CheckpointOptions").def(nb::new_(&checkpoint_options));
  nb::class_<DecodeOptions>(module, "DecodeOptions").def(nb::new_(&decode_options));
  nb::class_<PolicyOptions>(module, "PolicyOptions").def(nb::new_(&policy_options));
  nb::class_<DecideOptions>(module, "DecideOptions")
      .def(nb::new_([](const nb::dict& given) { return decide_options(given, {}); }))
      .def("replace",
           [](const DecideOptions& self, const nb::dict& given) { return decide_options(given, self); });
}

}  // namespace ratoon::python
