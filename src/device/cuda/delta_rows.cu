// The delta rule, a row at a time. Half a warp keeps one column of a state in registers for a whole span.
// Every rounding is spelled out, so that a row's result does not depend on its place in a span.
#include "device/cuda/delta.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kColumns = 8;  // of a block; they lie in one head
constexpr int kThreads = kColumns * kHeadLanes;

template <class T>
struct Step {
  Pack<T, 8> query, key;
  T value;
  Floats<2> gates;
};

__device__ float dot(const Floats<8>& a, const Floats<8>& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) sum = fmaf(a.values[i], b.values[i], sum);
  return warp_reduce<kHeadLanes>(sum, Sum());
}

// Returns the row's output.
template <class T>
__device__ float advance(const Step<T>& step, Floats<8>& state) {
  const Floats<8> key = cast<float>(step.key);
  const float decay = exp2f(step.gates.values[0]);
  const float change = __fmul_rn(step.gates.values[1], fmaf(-decay, dot(state, key), float(step.value)));
#pragma unroll
  for (int i = 0; i < 8; ++i)
    state.values[i] = fmaf(key.values[i], change, __fmul_rn(decay, state.values[i]));
  return dot(state, cast<float>(step.query));
}

// The blocks after the teams' store the history.
template <class T>
__global__ void __launch_bounds__(kThreads, 6) delta_rows(DeltaView<T> view, DeltaPhase phase, int teams) {
  let_next_start();
  const RecurrenceSpec& spec = view.spec;
  const DeltaWork work(view.work);
  const int team_blocks = spec.value_heads * spec.value_dim / kColumns;
  const int team = blockIdx.x / team_blocks;
  if (team >= teams) {
    wait_for_last();
    view.store_history(work, thread_item() - teams * team_blocks * kThreads);
    return;
  }

  const int column = blockIdx.x % team_blocks * kColumns + threadIdx.x / kHeadLanes;
  const int head = column / spec.value_dim;
  const int element = threadIdx.x % kHeadLanes * 8;
  const bool active = element < spec.key_dim;
  const int query_col = view.query_col(head) + element;
  const int key_col = view.key_col(head) + element;
  const auto fetch = [&](int row) {
    Step<T> step{};
    if (active) {
      step.query = view.convolved.fetch(row, query_col);
      step.key = view.convolved.fetch(row, key_col);
    }
    step.value = *view.convolved.at(row, view.value_col(0) + column);
    step.gates = view.gates.template load<2>(row, 2 * head);
    return step;
  };

  const int first = work.first_span(phase) + team;
  const RecurrentSpan first_span = first < work.end_span(phase) ? work.spans[first] : RecurrentSpan{};
  if (active && first_span.from != 0)
    prefetch(view.matrices.at(first_span.from - 1, column * spec.key_dim + element));
  wait_for_last();

  for (int i = first; i < work.end_span(phase); i += teams) {
    const RecurrentSpan span = i == first ? first_span : work.spans[i];
    const int end = span.first + span.count;
    Floats<8> state{};
    if (active && span.from != 0) state = view.matrices.load(span.from - 1, column * spec.key_dim + element);
    Step<T> next{};
    if (span.count > 0) next = fetch(span.first);
#pragma unroll 1
    for (int row = span.first; row < end; ++row) {
      const Step<T> step = next;
      if (row + 1 < end) next = fetch(row + 1);
      const float result = advance(step, state);
      if (element == 0) *view.out.at(row, column) = T(result);
    }
    if (active && span.to != 0) view.matrices.store(span.to - 1, column * spec.key_dim + element, state);
  }
}

}  // namespace

void advance_by_rows(const Queue& queue, const DeltaCall& call, DeltaPhase phase) {
  const int team_blocks = call.spec.value_heads * call.spec.value_dim / kColumns;
  const int teams = count_teams(call, phase, team_blocks, 16);
  const int history_blocks = phase == DeltaPhase::leaves ? 0 : ceil_div(call.spec.channels(), 8 * kThreads);
  const LaunchShape shape{static_cast<unsigned>(teams * team_blocks + history_blocks), kThreads};
  with_type(call.mixed.type,
            [&]<class T>(T) { launch(queue, "delta_rows", delta_rows<T>, shape, call, phase, teams); });
}

}  // namespace ratoon::cuda
