// DeltaNet's convolution with its SiLU, the lengths of queries and keys, and the gates. The work list names
// each row's predecessors, so rows do not wait for each other.
#include <algorithm>

#include "device/cuda/delta.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kTaps = RecurrenceSpec::kTaps;

// Heads of q, k and v. An even count gives both halves of a warp the same rows.
constexpr int head_slots(const RecurrenceSpec& spec) {
  return round_up(2 * spec.key_heads + spec.value_heads, 2);
}

// A stronger decay would leave nothing more in float32, and would cost a chunk's running sum its precision.
__device__ float log2_decay(float a, float rate) {
  const float softplus = fmaxf(a, 0) + log1pf(expf(-fabsf(a)));
  return fmaxf(-1.44269504F * rate * softplus, -32);
}

template <class T>
struct Window {
  int row;
  Pack<T, 8> inputs[kTaps];

  __device__ Window(const DeltaView<T>& view, ConvRow item, int col) : row(item.row) {
#pragma unroll
    for (int i = 0; i < kHistory; ++i) inputs[i] = view.input(item.before.rows[i], col);
    inputs[kHistory] = view.mixed.fetch(row, col);
  }
};

template <class T>
__global__ void __launch_bounds__(256) conv(DeltaView<T> view, Rows<T> a, Rows<T> b, Rows<float> all_taps,
                                            Rows<float> a_log, Rows<float> dt_bias, int rows_each) {
  let_next_start();
  const RecurrenceSpec& spec = view.spec;
  const DeltaWork work(view.work);
  const int lane = threadIdx.x % kHeadLanes;
  const int slot = thread_item() / kHeadLanes % head_slots(spec);
  const int first = thread_item() / kHeadLanes / head_slots(spec) * rows_each;
  const int end = min(first + rows_each, work.count.rows);
  if (first >= end) return wait_for_last();

  const int head = slot - 2 * spec.key_heads;  // of v; negative in q and k
  const bool active = head < spec.value_heads && lane * 8 < (head < 0 ? spec.key_dim : spec.value_dim);
  // Spare lanes stay for the shuffles, on channels that exist.
  const int col = active ? (head < 0 ? slot * spec.key_dim : view.value_col(head)) + lane * 8 : 0;
  const float length = slot < spec.key_heads ? rsqrtf(spec.key_dim) : 1;
  Floats<kTaps> taps[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) taps[i] = all_taps.load<kTaps>(0, (col + i) * kTaps);
  const ConvRow first_item = work.rows[first];
  const bool has_gates = head >= 0 && head < spec.value_heads && first + lane < end;
  const int row = has_gates ? work.rows[first + lane].row : 0;
  const float bias = has_gates ? dt_bias.data[head] : 0;
  const float rate = has_gates ? expf(a_log.data[head]) : 0;
  wait_for_last();
  Window<T> next(view, first_item, col);

  if (has_gates) {
    const float decay = log2_decay(float(*a.at(row, head)) + bias, rate);
    view.gates.store(row, 2 * head, Floats<2>{decay, 1 / (1 + expf(-float(*b.at(row, head))))});
  }

#pragma unroll 1
  for (int item = first; item < end; ++item) {
    const Window<T> window = next;
    if (item + 1 < end) next = Window<T>(view, work.rows[item + 1], col);
    Floats<8> result;
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap)
        sum = fmaf(taps[i].values[tap], float(window.inputs[tap].values[i]), sum);
      result.values[i] = __fdividef(sum, 1 + __expf(-sum));
      squares = fmaf(result.values[i], result.values[i], squares);
    }
    squares = warp_reduce<kHeadLanes>(active ? squares : 0, Sum());
    const float factor = head < 0 ? length * rsqrtf(squares + kDeltaEpsilon) : 1;
#pragma unroll
    for (float& value : result.values) value *= factor;
    if (active) view.convolved.store(window.row, col, result);
  }
}

}  // namespace

void convolve(const Queue& queue, const DeltaCall& call) {
  // Taps outweigh a row's inputs, so a thread keeps them for several rows once there are threads enough. Each
  // of those rows needs a lane for its gates.
  const int rows_each = std::min(ceil_div(call.mixed.rows + 1, 128), kHeadLanes);
  const std::int64_t heads = std::int64_t{ceil_div(call.mixed.rows, rows_each)} * head_slots(call.spec);
  with_type(call.mixed.type, [&]<class T>(T) {
    launch(queue, "conv", conv<T>, threads_for(heads * kHeadLanes), call, call.a, call.b, call.weights.taps,
           call.weights.a_log, call.weights.dt_bias, rows_each);
  });
}

}  // namespace ratoon::cuda
