#include "cli/workloads_fast.h"

#include <numeric>

#include "chat/decoder.h"
#include "core/stopwatch.h"
#include "policy/fast_family.h"

namespace ratoon {

std::shared_ptr<const Architecture> FastTokenWorkload::architecture() const { return paligemma(config, {}); }

std::vector<double> FastTokenWorkload::measure(const Host& host, int runs) const {
  constexpr int kReply = 64;  // tokens, as many as a chunk has
  PolicyInput input{
      config.max_views,
      Unfilled<float>(std::size_t{3} * config.max_views * config.vision.side * config.vision.side, 0),
      std::vector<Token>(config.max_tokens)};
  std::iota(input.tokens.begin(), input.tokens.end(), 1000);
  const Turn turn(*host.shared());
  std::vector<double> times;
  while (std::ssize(times) < runs) {
    SessionState session(host.shared());
    read_observation(session, input, config);
    Decoder decoder(session, {.draft_tokens = 0, .sampling = {.temperature = 0}}, {});
    decoder.step();  // which draws two tokens
    for (int i = 0; i < kReply && std::ssize(times) < runs; ++i) {
      const Stopwatch watch;
      decoder.step();
      times.push_back(watch.elapsed_ms());
    }
  }
  return times;
}

}  // namespace ratoon
