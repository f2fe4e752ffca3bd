#include "engine/logit_reader.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <ranges>

#include "core/error.h"

namespace ratoon {
namespace {

constexpr int kPicksAtOnce = 4096;
constexpr std::size_t kPenaltiesAtOnce = 16384;
constexpr int kVocabulariesAtOnce = 32;
constexpr int kGuesses = Recurrence::kFewRows;

// A GPU's library multiplies so many states by a 16-bit head in hardly more time than it takes to read it.
int sums_at_once(const Device& device, const Matrix& head) {
  return device.is_gpu() && head.format.is_plain() ? 128 : kVocabulariesAtOnce;
}

Indices upload(Device& device, const std::vector<int>& values, const Tensor& to) {
  device.upload(values.data(), to.data, values.size() * sizeof(int));
  return {static_cast<const int*>(to.data), values.size()};
}

}  // namespace

// All that one copy brings to the host.
struct alignas(16) LogitReader::Drawing {
  Token guesses[kGuesses];
  Token tokens[kVocabulariesAtOnce];
  int accepted[kGuesses];
};

LogitReader::LogitReader(Device& device, Loader& loader, const Matrix& head)
    : device_(device),
      head_(head),
      lists_(loader.scratch(1, kPenaltiesAtOnce * sizeof(Penalty) / sizeof(float), DType::float32)),
      masks_(loader.scratch(kVocabulariesAtOnce, ceil_div(head.outputs, 32), DType::float32)),
      results_(loader.scratch(1, kPicksAtOnce, DType::float32)),
      drawing_(loader.scratch(1, static_cast<int>(sizeof(Drawing) / sizeof(float)) + kGuesses * head.inputs,
                              DType::float32)),
      states_(loader.scratch(sums_at_once(device, head), head.inputs)),
      logits_(loader.scratch(states_.rows, head.outputs, DType::float32)) {}

void LogitReader::fail_not_finite() const {
  fail<LogitError>("the model's logits are not finite: {}",
                   device_.dtype() == DType::float16
                       ? "its activations may exceed the range of float16, so try --dtype bfloat16"
                       : "its weights may be damaged");
}

Tensor LogitReader::project(Tensor states) {
  const int padded = device_.padded_rows(states.rows);
  device_.linear(states.top(padded), head_, logits_.top(padded));
  return logits_.top(states.rows);
}

Tensor LogitReader::restore(std::span<const std::byte> state) {
  device_.upload(state.data(), states_.data, state.size());
  return states_.top(1);
}

std::vector<float> LogitReader::vocabulary(Tensor state) {
  std::vector<float> logits(head_.outputs);
  device_.download(project(state).data, logits.data(), logits.size() * sizeof(float));
  return logits;
}

void LogitReader::penalise(Tensor logits, std::span<const Draw> draws) {
  std::vector<Penalty> all;
  for (int row = 0; row < logits.rows; ++row) {
    for (const Penalty& penalty : draws[row].penalties) all.emplace_back(penalty).row = row;
  }
  for (std::span<const Penalty> rest = all; !rest.empty();) {
    const auto some = rest.first(std::min(kPenaltiesAtOnce, rest.size()));
    rest = rest.subspan(some.size());
    device_.upload(some.data(), lists_.data, some.size_bytes());
    device_.penalise(logits, {static_cast<const Penalty*>(lists_.data), some.size()});
  }
}

void LogitReader::sample(Tensor logits, std::span<const Draw> draws, Token fallback, Token* to) {
  std::vector<RowDraw> plans(logits.rows);
  for (int row = 0; row < logits.rows; ++row) {
    const Draw& draw = draws[row];
    plans[row] = {draw.rule, draw.position, nullptr, fallback};
    if (draw.allowed.empty()) continue;
    device_.upload(draw.allowed.data(), masks_.at(row), masks_.row_bytes());
    plans[row].allowed = static_cast<const std::uint32_t*>(masks_.at(row));
  }
  penalise(logits, draws);
  device_.upload(plans.data(), lists_.data, plans.size() * sizeof(RowDraw));
  device_.sample(logits, static_cast<const RowDraw*>(lists_.data), to);
}

void LogitReader::guess(Tensor state, const Matrix& head, const Draw& draw, int row) {
  device_.linear(state, head, logits_.top(1));
  if (head.memory != head_.memory) device_.refine_logits(state, head_, logits_.top(1));
  sample(logits_.top(1), {&draw, 1}, 0, drawing()->guesses + row);
}

Indices LogitReader::guesses(RowRun rows) const {
  return Indices(drawing()->guesses).subspan(rows.first, rows.count);
}

void LogitReader::draw_batch(Tensor states, std::span<const Draw> draws, std::span<Drawn> drawn) {
  const int count = static_cast<int>(draws.size());
  std::vector<int> rows(count);
  std::ranges::transform(draws, rows.begin(), &Draw::output);
  if (!std::ranges::equal(rows, std::views::iota(0, count))) {
    device_.copy_rows(states, upload(device_, rows, lists_), states_, {});
    states = states_;
  }
  const Tensor logits = project(states.top(count));

  for (int row = 0; row < count; ++row) {
    if (!draws[row].keep_logits) continue;
    drawn[row].logits.resize(logits.cols);
    device_.download(logits.at(row), drawn[row].logits.data(), logits.row_bytes());
  }
  sample(logits, draws, -1, drawing()->tokens);
  Tensor kept{drawing() + 1, states.type, 0, states.cols};
  for (int row = 0; row < count; ++row) {
    const RowRun run = draws[row].guesses;
    if (run.count == 0) continue;
    device_.accept(guesses(run), drawing()->tokens + row, states.slice_rows(row, run.count + 1),
                   drawing()->accepted + kept.rows, kept.slice_rows(kept.rows, 1));
    ++kept.rows;
  }

  std::vector<std::byte> bytes(sizeof(Drawing) + kept.bytes());
  device_.download(drawing(), bytes.data(), bytes.size());
  Drawing got;
  std::memcpy(&got, bytes.data(), sizeof got);
  for (int row = 0, verdicts = 0; row < count; ++row) {
    drawn[row].token = got.tokens[row];
    const RowRun run = draws[row].guesses;
    if (run.count == 0) continue;
    const std::byte* state = &bytes[sizeof got + verdicts * kept.row_bytes()];
    drawn[row].verdict = {{got.guesses + run.first, got.guesses + run.first + run.count},
                          got.accepted[verdicts++],
                          {state, state + kept.row_bytes()}};
  }
}

std::vector<Drawn> LogitReader::draw(Tensor states, std::span<const Draw> draws) {
  std::vector<Drawn> drawn(draws.size());
  for (std::size_t first = 0; first < draws.size(); first += kVocabulariesAtOnce) {
    const std::size_t count = std::min<std::size_t>(kVocabulariesAtOnce, draws.size() - first);
    draw_batch(states, draws.subspan(first, count), std::span(drawn).subspan(first));
  }
  return drawn;
}

std::vector<float> LogitReader::picked_logits(Tensor states, std::span<const Pick> picks) {
  std::vector<float> logits(picks.size());
  for (std::size_t first = 0; first < picks.size(); first += kPicksAtOnce) {
    const std::size_t count = std::min<std::size_t>(kPicksAtOnce, picks.size() - first);
    std::vector<int> lists(2 * count);
    for (std::size_t i = 0; i < count; ++i) {
      lists[i] = picks[first + i].output;
      lists[count + i] = picks[first + i].token;
    }
    const Indices both = upload(device_, lists, lists_);
    device_.pick_logits(states, head_, both.first(count), both.last(count),
                        static_cast<float*>(results_.data));
    device_.download(results_.data, &logits[first], count * sizeof(float));
  }
  return logits;
}

std::vector<PickValue> LogitReader::read(Tensor states, std::span<const Pick> picks, double temperature) {
  const std::vector<float> logits = picked_logits(states, picks);

  std::vector<bool> wanted(states.rows);
  for (const Pick& pick : picks) wanted[pick.output] = wanted[pick.output] || pick.normalised;
  std::vector<float> peaks(states.rows);
  std::vector<float> log_sums(states.rows);
  for (int next = 0; next < states.rows;) {
    std::vector<int> rows;
    for (; next < states.rows && std::ssize(rows) < logits_.rows; ++next) {
      if (wanted[next]) rows.push_back(next);
    }
    if (rows.empty()) break;
    const int count = static_cast<int>(rows.size());
    auto* results = static_cast<float*>(results_.data);
    device_.copy_rows(states, upload(device_, rows, lists_), states_, {});
    device_.log_sum_exp(project(states_.top(count)),
                        static_cast<float>(std::clamp<double>(temperature, FLT_MIN, FLT_MAX)), results,
                        results + count);
    std::vector<float> both(2 * rows.size());
    device_.download(results, both.data(), both.size() * sizeof(float));
    for (int i = 0; i < count; ++i) {
      peaks[rows[i]] = both[i];
      log_sums[rows[i]] = both[count + i];
    }
  }

  std::vector<PickValue> values(picks.size());
  for (std::size_t i = 0; i < picks.size(); ++i) {
    const int row = picks[i].output;
    if (!std::isfinite(logits[i]) || !std::isfinite(peaks[row] + log_sums[row])) {
      values[i] = {NAN, NAN};
      continue;
    }
    // The peak was summed in another order, and a small temperature would magnify the difference.
    values[i] = {logits[i] / temperature,
                 std::min(double{logits[i]} - peaks[row], 0.0) / temperature - log_sums[row]};
  }
  return values;
}

}  // namespace ratoon
