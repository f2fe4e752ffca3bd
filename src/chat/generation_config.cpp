#include "chat/generation_config.h"

#include <algorithm>

#include "checkpoint/config.h"
#include "core/error.h"
#include "models/architecture.h"
#include "text/chat_template.h"
#include "text/reply_tags.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;

Sampling read_sampling(const Config& config, const fs::path& path) {
  Sampling sampling{.repetition_penalty = config.real("repetition_penalty"),
                    .presence_penalty = config.real("presence_penalty"),
                    .frequency_penalty = config.real("frequency_penalty"),
                    .temperature = config.flag("do_sample", false) ? config.real("temperature") : 0.0,
                    .top_p = config.real("top_p"),
                    .min_p = config.real("min_p")};
  // Files that are meant for vLLM say -1 for no limit.
  if (const double top_k = config.real("top_k").value_or(0); top_k != 0 && top_k != -1) {
    sampling.top_k = config.size("top_k");
  }
  try {
    check_decode_options({.sampling = sampling});
  } catch (const InputError& error) {
    fail("{}: {}", path.string(), error.what());
  }
  return sampling;
}

std::vector<Token> fallback_end_tokens(const Pretrained& checkpoint) {
  const Config config = Config::read(checkpoint.folder.path / "config.json");
  std::vector<Token> tokens = config.ids("eos_token_id");
  for (const Token token : config.object("text_config").ids("eos_token_id")) tokens.push_back(token);
  const std::string eos = read_eos_token(checkpoint.folder.path);
  if (const auto token = checkpoint.tokenizer.find(eos); token && !eos.empty()) tokens.push_back(*token);
  return tokens;
}

}  // namespace

DecodeDefaults read_decode_defaults(const Pretrained& checkpoint) {
  const fs::path path = checkpoint.folder.path / "generation_config.json";
  std::error_code ignored;
  const bool present = fs::exists(fs::symlink_status(path, ignored));
  const Config config = present ? Config::read(path) : Config::parse("{}", path.string());

  DecodeDefaults defaults{read_sampling(config, path), config.ids("eos_token_id")};
  // A model that was cut down may still name a token that it cannot say.
  const auto unsayable = [&](Token token) { return token >= checkpoint.architecture->vocab_size(); };
  if (std::ranges::all_of(defaults.end_tokens, unsayable))
    defaults.end_tokens = fallback_end_tokens(checkpoint);
  // Fine-tunes of Gemma's base models often leave it out, and would talk on past their turn.
  const std::optional<Token> turn_end = checkpoint.tokenizer.find(tags::kTurnEnd);
  if (turn_end && std::ranges::count(defaults.end_tokens, *turn_end) == 0)
    defaults.end_tokens.push_back(*turn_end);
  std::erase_if(defaults.end_tokens, unsayable);
  return defaults;
}

}  // namespace ratoon
