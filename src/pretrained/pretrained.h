#pragma once

#include <memory>
#include <span>
#include <string>

#include "checkpoint/hub.h"
#include "checkpoint/weights.h"
#include "text/tokenizer.h"

namespace ratoon {

class Architecture;

// A checkpoint short of its weights: enough to refuse bad input before gigabytes are fetched or read.
struct Pretrained {
  std::string name;
  CheckpointOptions options;
  CheckpointFolder folder;
  std::shared_ptr<const Architecture> architecture;
  Tokenizer tokenizer;

  static Pretrained read(const std::string& name, const CheckpointOptions& options);

  // The longest context that an engine with these options can have. Free memory may allow less.
  int context_bound(const EngineOptions& engine) const;

  // The folder, once it has the weights too.
  std::filesystem::path whole_folder() const;

  // Fetches the weights if it must, but first refuses what an engine with these options would.
  std::unique_ptr<Weights> open_weights(const EngineOptions& engine) const;
};

// Some checkpoints' tokenizers have a few tokens that the model lacks, which matters only if one is used.
void check_vocabulary(std::span<const Token> tokens, int vocab_size);

}  // namespace ratoon
