#include "cli/workloads_session.h"

#include <charconv>
#include <map>

#include "chat/decoder.h"
#include "core/error.h"
#include "core/stopwatch.h"

namespace ratoon {
namespace {

using Step = SessionWorkload::Step;

constexpr int kWarmRuns = 2;
constexpr int kAppended = 64;
constexpr int kDrafts = 6;
constexpr int kAccepted = 4;

std::vector<Token> draw_tokens(const Host& host, int count, int run) {
  std::vector<Token> tokens(count);
  for (std::int64_t i = 0; i < count; ++i) {
    tokens[i] = static_cast<Token>(7919 * (i + run) % host.shared()->engine.limits().vocab);
  }
  return tokens;
}

DecodeOptions greedy(int tokens, int drafts) {
  return {tokens, drafts, {.temperature = 0}, std::vector<Token>()};
}

// The time from each pass's first token to the next pass's.
std::vector<double> time_cycles(SessionState& session, int runs, int drafts, int accepted) {
  std::vector<double> times;
  int yielded = 0;
  Stopwatch watch;
  const TokenCallback lap = [&](const YieldedToken& /*token*/) {
    if (yielded++ % (accepted + 1) > 0) return true;
    times.push_back(std::exchange(watch, {}).elapsed_ms());
    return std::ssize(times) < kWarmRuns + runs;
  };
  Decoder decoder(session, greedy(INT32_MAX, drafts), lap);
  decoder.forced_accepts = accepted;
  decoder.run();
  return {times.begin() + kWarmRuns, times.end()};
}

}  // namespace

std::optional<SessionWorkload> SessionWorkload::parse(const std::string& name) {
  static const std::map<std::string, SessionWorkload> known = {{"decode-27b", {Step::decode, 4096}},
                                                               {"decode-27b-long", {Step::decode, 131072}},
                                                               {"cycle-27b", {Step::cycle, 4096}},
                                                               {"prefill-27b", {Step::prefill, 4096}},
                                                               {"append-27b", {Step::append, 32768}}};
  const std::size_t at = name.find('@');
  const auto found = known.find(name.substr(0, at));
  if (found == known.end()) return {};
  SessionWorkload workload = found->second;
  if (at == std::string::npos) return workload;
  const auto [end, error] = std::from_chars(&name[at + 1], &name[name.size()], workload.tokens);
  if (error != std::errc() || end != &name[name.size()] || workload.tokens < 1 || workload.tokens > 1 << 24) {
    fail("workload {}: @ must be followed by a number of tokens", name);
  }
  return workload;
}

int SessionWorkload::context_for(int runs) const {
  if (step == Step::prefill) return tokens;
  if (step == Step::append) return tokens + kAppended + 1;
  return tokens + (std::min(runs, 1 << 24) + kWarmRuns + 2) * (step == Step::cycle ? kAccepted + 1 : 1);
}

SessionTimes SessionWorkload::measure(const Host& host, int runs) const {
  if (step == Step::cycle && !host.has_mtp()) fail("cycle-27b needs a model with an MTP head");
  const Turn turn(*host.shared());
  SessionState session(host.shared());
  const int held = step == Step::prefill ? 0 : tokens;
  session.rewrite(0, draw_tokens(host, held, 0));
  if (step == Step::decode) return {time_cycles(session, runs, 0, 0)};
  if (step == Step::cycle) return {time_cycles(session, runs, kDrafts, kAccepted)};

  SessionTimes times;
  LogitReader& logits = host.shared()->engine.logits();
  const int added = step == Step::prefill ? tokens : kAppended;
  // A prefill of many passes warms itself.
  for (int run = added > 4 * host.shared()->engine.limits().rows ? 0 : -kWarmRuns; run < runs; ++run) {
    const std::vector<Token> fresh = draw_tokens(host, added, run + kWarmRuns + 1);
    session.rewrite(held, {});
    const Stopwatch reading;
    session.rewrite(held, fresh);
    const double read_ms = reading.elapsed_ms();
    logits.draw(logits.restore(session.final_state), {.position = session.length()});
    if (run >= 0) times.ms.push_back(reading.elapsed_ms());
    if (session.length() == host.max_context()) continue;
    const Stopwatch replying;
    const TokenCallback first = [&](const YieldedToken& /*token*/) {
      if (run >= 0) times.streamed_ms.push_back(read_ms + replying.elapsed_ms());
      return false;
    };
    Decoder(session, greedy(2, 0), first).run();
  }
  return times;
}

Config session_workload_config() {
  return Config::parse(R"({"model_type": "qwen3_5_text", "vocab_size": 248320, "hidden_size": 5120,
      "intermediate_size": 17408, "num_hidden_layers": 64, "num_attention_heads": 24, "num_key_value_heads": 4,
      "linear_num_key_heads": 16, "linear_num_value_heads": 48, "linear_key_head_dim": 128,
      "linear_value_head_dim": 128, "max_position_embeddings": 262144, "rope_theta": 1e7})",
                       "Qwen3.6-27B");
}

}  // namespace ratoon
