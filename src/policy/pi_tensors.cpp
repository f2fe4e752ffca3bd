#include "policy/pi_tensors.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "checkpoint/safetensors.h"
#include "core/error.h"

namespace ratoon {
namespace {

constexpr const char* kEmbedding = "language.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

bool take_prefix(std::string_view& name, std::string_view prefix) {
  const bool has = name.starts_with(prefix);
  if (has) name.remove_prefix(prefix.size());
  return has;
}

// "expert.layers.3.mlp.up_proj.weight" is in layer 3 of the kind "expert.layers.N.mlp.up_proj.weight".
std::pair<std::string, int> kind_and_layer(const std::string& name) {
  constexpr std::string_view kLayers = ".layers.";
  const std::size_t start = name.find(kLayers);
  if (start == std::string::npos) return {name, -1};
  std::uint8_t layer = 0;
  const auto [end, error] = std::from_chars(&name[start + kLayers.size()], name.data() + name.size(), layer);
  if (error != std::errc()) return {name, -1};
  return {name.substr(0, start) + ".layers.N" + end, layer};
}

std::set<std::string> kinds_of_tensor(bool adaptive, bool fast, bool gemma3) {
  std::set<std::string> kinds = {"vision.embeddings.position_embedding.weight", kEmbedding};
  if (fast) kinds.insert(kHead);
  const auto add = [&](const std::string& start, std::initializer_list<const char*> modules, bool bias) {
    for (const char* module : modules) {
      kinds.insert(start + module + ".weight");
      if (bias) kinds.insert(start + module + ".bias");
    }
  };
  add("", {"vision.embeddings.patch_embedding", "vision.post_layernorm"}, true);
  add("", {"projector"}, !gemma3);
  if (gemma3) add("", {"projector_norm"}, false);
  const char* mlp_norm = gemma3 ? "layers.N.pre_feedforward_layernorm" : "layers.N.post_attention_layernorm";
  add("vision.encoder.layers.N.", {"layer_norm1", "layer_norm2", "mlp.fc1", "mlp.fc2"}, true);
  add("vision.encoder.layers.N.self_attn.", {"q_proj", "k_proj", "v_proj", "out_proj"}, true);
  for (const std::string gemma : {"language.", "expert."}) {
    add(gemma + "layers.N.self_attn.", {"q_proj", "k_proj", "v_proj", "o_proj"}, false);
    add(gemma + "layers.N.mlp.", {"gate_proj", "up_proj", "down_proj"}, false);
    if (gemma3) {
      add(gemma + "layers.N.",
          {"self_attn.q_norm", "self_attn.k_norm", "post_attention_layernorm", "post_feedforward_layernorm"},
          false);
    }
    for (const char* norm : {"layers.N.input_layernorm", mlp_norm, "norm"}) {
      const bool is_dense = adaptive && gemma == "expert.";
      add(gemma + norm, {is_dense ? ".dense" : ""}, is_dense);
    }
  }
  if (fast) return kinds;
  add("", {"action_in_proj", "action_out_proj"}, true);
  if (adaptive) add("", {"time_mlp_in", "time_mlp_out"}, true);
  if (!adaptive) add("", {"state_proj", "action_time_mlp_in", "action_time_mlp_out"}, true);
  return kinds;
}

}  // namespace

std::optional<std::string> PiTensors::name_of(std::string_view stored) const {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kParts = {{
      {"paligemma.model.vision_tower.vision_model.", "vision."},
      {"paligemma.model.vision_tower.", "vision."},
      {"paligemma.model.multi_modal_projector.linear.", "projector."},
      {"paligemma.model.language_model.", "language."},
      {"gemma_expert.model.", "expert."},
  }};
  // Versions of Transformers differ on whether SigLIP has this level.
  if (gemma3 && take_prefix(stored, "vision.vision_model.")) return std::string("vision.").append(stored);
  take_prefix(stored, "model.");
  if (adaptive && stored.starts_with("state_proj.")) return std::nullopt;
  if (adaptive && stored.starts_with("action_time_mlp_")) take_prefix(stored, "action_");
  if (!take_prefix(stored, "paligemma_with_expert.")) return std::string(stored);
  if (fast && stored.starts_with("paligemma.lm_head.")) take_prefix(stored, "paligemma.");
  if (stored.find(".lm_head.") != std::string_view::npos ||
      stored.starts_with("gemma_expert.model.embed_tokens."))
    return std::nullopt;
  for (const auto& [theirs, ours] : kParts) {
    if (take_prefix(stored, theirs)) return std::string(ours).append(stored);
  }
  return std::string(stored);
}

PiTensors PiTensors::read(const std::filesystem::path& folder, bool gemma3) {
  const TensorIndex index = index_safetensors(folder);
  const std::vector<const FileTensor*> all = index.starting_with("");
  const auto ending = [&](std::string_view end) {
    const auto found =
        std::ranges::find_if(all, [&](const FileTensor* one) { return one->name.ends_with(end); });
    return found == all.end() ? nullptr : *found;
  };
  const auto any_has = [&](std::string_view part) {
    return std::ranges::any_of(
        all, [&](const FileTensor* one) { return one->name.find(part) != std::string::npos; });
  };
  if (!gemma3 && !any_has("paligemma_with_expert.") && !any_has("action_out_proj."))
    fail("{}: has no tensor of paligemma_with_expert, so it is no Pi model", folder.string());

  PiTensors tensors{.folder = folder.string(),
                    .adaptive = gemma3 || ending("gemma_expert.model.norm.dense.bias") != nullptr,
                    .fast = !gemma3 && !any_has("gemma_expert.") && !any_has("action_out_proj."),
                    .gemma3 = gemma3};
  const std::set<std::string> kinds = kinds_of_tensor(tensors.adaptive, tensors.fast, gemma3);
  for (const FileTensor* tensor : all) {
    if (tensor->name.find("lora") != std::string::npos ||
        tensor->name.find("base_layer") != std::string::npos) {
      tensor->refuse(
          "is part of a LoRA whose scale this file does not record; merge it, or save it as a PEFT adapter");
    }
    const auto name = tensors.name_of(tensor->name);
    if (!name) continue;
    if (!kinds.contains(kind_and_layer(*name).first))
      tensor->refuse(fmt::format("is no part of {}, and would be lost",
                                 gemma3 ? "a Pi0.6-shaped policy" : tensors.model()));
    if (const auto [first, is_new] = tensors.by_name.emplace(*name, *tensor); !is_new)
      tensor->refuse(fmt::format("is a second \"{}\"", first->second.name));
  }
  // Where the embedding was tied to the head, a file may keep either. LeRobot trains the two apart.
  const FileTensor* head = ending("paligemma.lm_head.weight");
  if (head != nullptr && tensors.by_name.emplace(kEmbedding, *head).second) tensors.by_name.erase(kHead);
  return tensors;
}

void PiTensors::untie_head() {
  if (fast) by_name.emplace(kHead, at(kEmbedding));
}

const FileTensor& PiTensors::at(const std::string& name) const {
  if (!by_name.contains(name)) fail("{}: the weights lack {}, which the model needs", folder, name);
  return by_name.at(name);
}

void PiTensors::measure(PiConfig& c) const {
  if (gemma3) {
    for (const auto& [name, tensor] : by_name) {
      if (kind_and_layer(name).second >= (name.starts_with("vision.") ? c.vision.layers : c.language.layers))
        tensor.refuse("is past config.json's num_hidden_layers, and would be lost");
    }
    return;
  }
  const auto length = [&](const std::string& module, std::size_t axis, std::size_t axes = 2) {
    return at(module + ".weight").length(axis, axes);
  };
  const auto layers = [&](std::string_view part) {
    int count = 0;
    for (const auto& entry : by_name) {
      if (entry.first.starts_with(part)) count = std::max(count, kind_and_layer(entry.first).second + 1);
    }
    return count;
  };
  const auto gemma = [&](const std::string& part) {
    const std::string layer = part + "layers.0.";
    const int head_dim = length(layer + "self_attn.k_proj", 0);
    return GemmaShape{.layers = layers(part),
                      .width = length(layer + "mlp.up_proj", 1),
                      .mlp_width = length(layer + "mlp.up_proj", 0),
                      .heads = std::max(length(layer + "self_attn.q_proj", 0) / head_dim, 1),
                      .head_dim = head_dim};
  };
  c.vision.layers = layers("vision.");
  c.vision.width = length("vision.embeddings.patch_embedding", 0, 4);
  c.vision.patch = length("vision.embeddings.patch_embedding", 3, 4);
  c.vision.mlp_width = length("vision.encoder.layers.0.mlp.fc1", 0);
  c.vision.side =
      c.vision.patch * static_cast<int>(std::sqrt(length("vision.embeddings.position_embedding", 0)));
  c.language = gemma("language.");
  c.vocab = length("language.embed_tokens", 0);
  if (!fast) {
    c.expert = gemma("expert.");
    c.action_width = length("action_in_proj", 1);
    c.state_width = adaptive ? c.state_width : length("state_proj", 1);
    if (c.expert.layers != c.language.layers || c.expert.head_dim != c.language.head_dim)
      fail("{}: the expert must have as many layers as the language model, and keys of the same size",
           folder);
  }
  if (c.vision.width % c.vision.heads != 0 || c.language.head_dim % 2 != 0 || c.expert.width % 2 != 0 ||
      c.expert.width < 4)
    fail("{}: the widths of its weights do not divide into heads as a Pi model's do", folder);
}

}  // namespace ratoon
