#include "server/metrics.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>

namespace ratoon {
namespace {

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

// A short word of printable ASCII.
std::string harmless(std::string_view text) {
  constexpr std::size_t kMaxBytes = 80;
  std::string word = text.empty() ? "-" : "";
  for (const unsigned char byte : text.substr(0, kMaxBytes)) {
    if (byte > ' ' && byte <= '~' && byte != '"' && byte != '=' && byte != '\\') {
      word += static_cast<char>(byte);
    } else {
      word += fmt::format("%{:02X}", byte);
    }
  }
  return word;
}

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP ratoon_{0} {2}\n# TYPE ratoon_{0} {1}\n", name, type, help);
}

template <class T>
std::string single(std::string_view name, T value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("ratoon_{} {}\n", name, value);
}

std::string render_queue(int running, int waiting, std::chrono::duration<double> pass_time) {
  return single("requests_running", running, "Requests that have a place in the passes.") +
         single("requests_waiting", waiting, "Requests in the queue.") +
         single("pass_seconds", pass_time.count(), "How long the present pass has taken.");
}

std::string render_scheduler(const SchedulerStatus& status) {
  return render_queue(status.running, status.waiting, status.pass_time) +
         single("cache_capacity_tokens", status.cache_tokens, "Tokens that the cache can hold.") +
         single("cache_used_tokens", status.used_cache_tokens, "Tokens that the cache holds.") +
         single("cache_states", status.states, "Recurrent states on the device.") +
         single("cache_snapshots", status.snapshots, "Saved states, on the device and in host memory.") +
         single("engine_seconds_total", status.engine_time.count(), "Time spent in passes.") +
         single("passes_total", status.passes, "Passes through the model.") +
         single("computed_tokens_total", status.computed_tokens, "Tokens that went through the model.") +
         single("evicted_tokens_total", status.evicted_tokens, "Tokens dropped from the cache.") +
         single("suspensions_total", status.suspensions, "Times that a request gave up its place.");
}

}  // namespace

std::string RequestRecord::log_line() const {
  std::string line = fmt::format("{} id={} method={} path={} status={}", timestamp(), id, harmless(method),
                                 harmless(path), status);
  if (usage) {
    line += fmt::format(" prompt_tokens={} cached_tokens={} output_tokens={}", usage->prompt_tokens,
                        usage->cached_tokens, usage->output_tokens);
  }
  if (first_token_seconds) line += fmt::format(" first_token_ms={:.1f}", 1000 * *first_token_seconds);
  return line + fmt::format(" total_ms={:.1f}\n", 1000 * seconds);
}

void Metrics::Histogram::add(double seconds) {
  for (std::size_t i = 0; i < kBounds.size(); ++i) within[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::render(std::string_view name, std::string_view route) const {
  const auto sample = [&](std::string_view part, std::string_view label, auto value) {
    return fmt::format("ratoon_{}_{}{{route=\"{}\"{}}} {}\n", name, part, route, label, value);
  };
  std::string text;
  for (std::size_t i = 0; i < kBounds.size(); ++i) {
    text += sample("bucket", fmt::format(R"(,le="{}")", kBounds[i]), within[i]);
  }
  return text + sample("bucket", R"(,le="+Inf")", count) + sample("sum", "", sum) +
         sample("count", "", count);
}

void Metrics::add(const RequestRecord& record) {
  const std::lock_guard lock(mutex_);
  ++requests_[{record.route, record.status}];
  durations_[record.route].add(record.seconds);
  if (record.first_token_seconds) first_tokens_[record.route].add(*record.first_token_seconds);
  if (!record.usage) return;
  prompt_tokens_ += record.usage->prompt_tokens;
  cached_tokens_ += record.usage->cached_tokens;
  output_tokens_ += record.usage->output_tokens;
}

std::string Metrics::render_histograms(std::string_view name,
                                       const std::map<std::string, Histogram>& by_route,
                                       std::string_view help) {
  std::string text = heading(name, "histogram", help);
  for (const auto& [route, histogram] : by_route) text += histogram.render(name, route);
  return text;
}

std::string Metrics::render_requests() const {
  std::string text = heading("requests_total", "counter", "Requests that have ended.");
  for (const auto& [labels, count] : requests_) {
    text += fmt::format("ratoon_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", labels.first,
                        labels.second, count);
  }
  return text +
         render_histograms("request_duration_seconds", durations_, "From a request's first byte to its end.");
}

std::string Metrics::render(const SchedulerStatus& scheduler) const {
  const std::lock_guard lock(mutex_);
  return render_requests() +
         render_histograms("time_to_first_token_seconds", first_tokens_,
                           "From a request's first byte to its first token.") +
         single("prompt_tokens_total", prompt_tokens_, "Tokens of prompts.") +
         single("cached_tokens_total", cached_tokens_, "Tokens of prompts that were found in the cache.") +
         single("output_tokens_total", output_tokens_, "Tokens of replies.") + render_scheduler(scheduler);
}

std::string Metrics::render(const InferenceStatus& inferences) const {
  const std::lock_guard lock(mutex_);
  const int running = std::min(inferences.open, 1);
  return render_requests() + render_queue(running, inferences.open - running, inferences.pass_time);
}

}  // namespace ratoon
