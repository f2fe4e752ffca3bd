#include "engine/logit_reader.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/error.h"

namespace ratoon {
namespace {

constexpr int kPicksAtOnce = 4096;
constexpr int kVocabulariesAtOnce = 32;

Indices upload(Device& device, const std::vector<int>& values, const Tensor& to) {
  device.upload(values.data(), to.data, values.size() * sizeof(int));
  return {static_cast<const int*>(to.data), values.size()};
}

}  // namespace

LogitReader::LogitReader(Loader& loader, const Matrix& head)
    : head_(head),
      indices_(loader.scratch(1, 2 * kPicksAtOnce, DType::float32)),
      results_(loader.scratch(1, kPicksAtOnce, DType::float32)),
      states_(loader.scratch(kVocabulariesAtOnce, head.inputs)),
      logits_(loader.scratch(kVocabulariesAtOnce, head.outputs, DType::float32)) {}

std::vector<float> LogitReader::picked_logits(Device& device, Tensor states, std::span<const Pick> picks) {
  std::vector<float> logits(picks.size());
  for (std::size_t first = 0; first < picks.size(); first += kPicksAtOnce) {
    const std::size_t count = std::min<std::size_t>(kPicksAtOnce, picks.size() - first);
    std::vector<int> lists(2 * count);
    for (std::size_t i = 0; i < count; ++i) {
      lists[i] = picks[first + i].output;
      lists[count + i] = picks[first + i].token;
    }
    const Indices both = upload(device, lists, indices_);
    device.pick_logits(states, head_, both.first(count), both.last(count),
                       static_cast<float*>(results_.data));
    device.download(results_.data, &logits[first], count * sizeof(float));
  }
  return logits;
}

std::vector<PickValue> LogitReader::read(Device& device, Tensor states, std::span<const Pick> picks,
                                         double temperature) {
  const std::vector<float> logits = picked_logits(device, states, picks);

  std::vector<bool> wanted(states.rows);
  for (const Pick& pick : picks) wanted[pick.output] = wanted[pick.output] || pick.normalised;
  std::vector<float> peaks(states.rows);
  std::vector<float> log_sums(states.rows);
  for (int next = 0; next < states.rows;) {
    std::vector<int> rows;
    for (; next < states.rows && rows.size() < kVocabulariesAtOnce; ++next) {
      if (wanted[next]) rows.push_back(next);
    }
    if (rows.empty()) break;
    const int count = static_cast<int>(rows.size());
    auto* results = static_cast<float*>(results_.data);
    device.copy_rows(states, upload(device, rows, indices_), states_, {});
    const int padded = std::min(device.padded_rows(count), kVocabulariesAtOnce);
    device.linear(states_.top(padded), head_, logits_.top(padded));
    device.log_sum_exp(logits_.top(count),
                       static_cast<float>(std::clamp<double>(temperature, FLT_MIN, FLT_MAX)), results,
                       results + count);
    std::vector<float> both(2 * rows.size());
    device.download(results, both.data(), both.size() * sizeof(float));
    for (int i = 0; i < count; ++i) {
      peaks[rows[i]] = both[i];
      log_sums[rows[i]] = both[count + i];
    }
  }

  std::vector<PickValue> values(picks.size());
  for (std::size_t i = 0; i < picks.size(); ++i) {
    const int row = picks[i].output;
    if (!std::isfinite(logits[i]) || !std::isfinite(peaks[row] + log_sums[row])) {
      fail<DeviceError>("the model's logits are not finite: {}",
                        device.dtype() == DType::float16
                            ? "its activations may exceed the range of float16, so try --dtype bfloat16"
                            : "its weights may be damaged");
    }
    // The peak was summed in another order, and a small temperature would magnify the difference.
    values[i] = {logits[i] / temperature,
                 std::min(double{logits[i]} - peaks[row], 0.0) / temperature - log_sums[row]};
  }
  return values;
}

}  // namespace ratoon
