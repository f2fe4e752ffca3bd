// What the server tells its operator of each request, and of all of them.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "assistant/events.h"
#include "engine/scheduler_status.h"

namespace ratoon {

struct RequestRecord {
  std::string id;
  std::string method, path;  // as the client wrote them
  std::string route = "none";
  int status = 0;  // of the failure, if a stream ended with one
  std::optional<Usage> usage;
  std::optional<double> first_token_seconds;
  double seconds = 0;

  // One line, whatever the client wrote.
  std::string log_line() const;
};

// A policy's inferences that have not ended.
struct InferenceStatus {
  int open = 0;
  std::chrono::milliseconds pass_time{0};  // of the one whose turn it is
};

// Threads may share it.
class Metrics {
 public:
  void add(const RequestRecord& record);
  // In Prometheus's text format.
  std::string render(const SchedulerStatus& scheduler) const;
  std::string render(const InferenceStatus& inferences) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,   0.25, 0.5,
                                           1.0,   2.5,    5.0,   10.0, 30.0,  60.0, 120.0, 300.0};

    void add(double seconds);
    std::string render(std::string_view name, std::string_view route) const;

    std::array<std::uint64_t, kBounds.size()> within{};
    std::uint64_t count = 0;
    double sum = 0;
  };

  static std::string render_histograms(std::string_view name,
                                       const std::map<std::string, Histogram>& by_route,
                                       std::string_view help);
  std::string render_requests() const;

  mutable std::mutex mutex_;
  std::map<std::pair<std::string, int>, std::uint64_t> requests_;  // by route and status
  std::map<std::string, Histogram> durations_, first_tokens_;      // by route
  std::uint64_t prompt_tokens_ = 0, cached_tokens_ = 0, output_tokens_ = 0;
};

}  // namespace ratoon
