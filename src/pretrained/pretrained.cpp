#include "pretrained/pretrained.h"

#include <algorithm>
#include <utility>

#include "checkpoint/config.h"
#include "checkpoint/mtp_overlay.h"
#include "checkpoint/quantisation.h"
#include "checkpoint/safetensors.h"
#include "core/error.h"
#include "device/device.h"
#include "models/architecture.h"

namespace ratoon {
namespace {

// A tensor that the file lacks would come from the checkpoint's own head, and two half heads guess badly.
std::unique_ptr<Weights> open_whole_head(const std::string& path) {
  std::unique_ptr<Weights> head = open_mtp_head(path);
  std::string missing;
  for (const char* part :
       {"fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm", "layers.0.input_layernorm",
        "layers.0.self_attn.q_proj", "layers.0.self_attn.k_proj", "layers.0.self_attn.v_proj",
        "layers.0.self_attn.o_proj", "layers.0.self_attn.q_norm", "layers.0.self_attn.k_norm",
        "layers.0.post_attention_layernorm", "layers.0.mlp.gate_proj", "layers.0.mlp.up_proj",
        "layers.0.mlp.down_proj"}) {
    const std::string module = fmt::format("mtp.{}", part);
    if (!head->has_matrix(module)) missing += (missing.empty() ? "" : ", ") + module + ".weight";
  }
  if (!missing.empty()) fail("{}: must hold a whole MTP head, but lacks {}", path, missing);
  return head;
}

}  // namespace

Pretrained Pretrained::read(const std::string& name, const CheckpointOptions& options) {
  const CheckpointFolder folder = find_checkpoint(name, options, CheckpointFiles::without_weights);
  // On the hub an adapter is never fetched, and one that another program cached must change nothing.
  if (folder.revision.empty()) refuse_adapter(folder.path);
  std::shared_ptr<const Architecture> architecture =
      read_architecture(Config::read(folder.path / "config.json"));
  Quantisation::read(folder.path);  // for its refusals
  return {name, options, folder, std::move(architecture), Tokenizer::load(folder.path / "tokenizer.json")};
}

int Pretrained::context_bound(const EngineOptions& engine) const {
  const int positions = architecture->max_positions();
  return engine.max_context > 0 ? std::min(engine.max_context, positions) : positions;
}

std::filesystem::path Pretrained::whole_folder() const {
  // A branch may have moved since the small files were read, so ask for the same commit.
  CheckpointOptions pinned = options;
  if (!folder.revision.empty()) pinned.revision = folder.revision;
  return find_checkpoint(name, pinned, CheckpointFiles::all).path;
}

std::unique_ptr<Weights> Pretrained::open_weights(const EngineOptions& engine) const {
  if (const int positions = architecture->max_positions(); engine.max_context > positions) {
    fail("max_context must be at most the model's {} positions, not {}", positions, engine.max_context);
  }
  open_device(engine.device, engine.dtype, 1);
  std::unique_ptr<Weights> head = options.mtp.empty() ? nullptr : open_whole_head(options.mtp);
  std::unique_ptr<Weights> weights = open_safetensors(whole_folder());
  return head ? overlay(std::move(head), std::move(weights)) : std::move(weights);
}

void check_vocabulary(std::span<const Token> tokens, int vocab_size) {
  for (const Token token : tokens) {
    if (token < vocab_size) continue;
    fail("tokenizer.json: tokens must be below config.json's vocab_size of {}, but this request needs {}",
         vocab_size, token);
  }
}

}  // namespace ratoon
