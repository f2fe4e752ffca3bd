#include "cli/workloads.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "core/error.h"

namespace ratoon {

DecideWorkload DecideWorkload::parse(const std::string& name) {
  if (name == "decide-one") return {name, 0, {256}};
  if (name == "decide-triage") return {name, 512, {32, 40, 48, 56, 56, 64, 80, 136}};
  if (name == "decide-audit") {
    DecideWorkload audit{name, 2048, {}};
    for (int i = 0; i < 32; ++i) audit.branches.push_back(16 + 37 * i % 97);
    return audit;
  }
  std::vector<int> counts;
  for (const char *next = name.data(), *end = next + name.size();; ++next) {
    int count = -1;
    next = std::from_chars(next, end, count).ptr;
    const bool more = next != end && *next == '+';
    if (count < (counts.empty() ? 0 : 1) || count > 1 << 24 || (!more && (next != end || counts.empty()))) {
      fail(
          "a workload must be decide-one, decide-triage, decide-audit, decode-27b, decode-27b-long, "
          "cycle-27b, prefill-27b, append-27b, pi05-libero, pi05-aloha, pi0-aloha, pi06-shape, "
          "groot-n17, groot-n16, fast-token, "
          "or the tokens of a prefix and its branches such as 512+32+40, not \"{}\"",
          name);
    }
    counts.push_back(count);
    if (!more) return {name, counts[0], {counts.begin() + 1, counts.end()}};
  }
}

int DecideWorkload::longest_prompt() const { return prefix + std::ranges::max(branches); }

std::vector<ScoringTask> DecideWorkload::tasks(int vocab_size, int run) const {
  // bench/workloads.py gives the peers the same tokens.
  std::int64_t index = run;
  const auto draw = [&](std::vector<Token>& tokens, int count) {
    for (int i = 0; i < count; ++i) tokens.push_back(static_cast<Token>(7919 * index++ % vocab_size));
  };
  ScoringTask start{.candidates = {{0}, {1}, {2}, {3}}};
  draw(start.prompt, prefix);
  std::vector<ScoringTask> tasks(branches.size(), start);
  for (std::size_t i = 0; i < branches.size(); ++i) draw(tasks[i].prompt, branches[i]);
  return tasks;
}

Config decide_workload_config() {
  return Config::parse(R"({"model_type": "qwen2", "vocab_size": 151936, "hidden_size": 1536,
      "intermediate_size": 8960, "num_hidden_layers": 28, "num_attention_heads": 12, "num_key_value_heads": 2,
      "max_position_embeddings": 32768, "rope_theta": 1e6, "tie_word_embeddings": true})",
                       "Qwen2.5-1.5B");
}

}  // namespace ratoon
