// What the DeltaNet kernels share.
#pragma once

#include "device/cuda/delta_work.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {

// A head spreads over this many lanes, 8 elements to each.
constexpr int kHeadLanes = kMaxDeltaHead / 8;

// The parts of a work list.
struct DeltaWork {
  DeltaHeader count;
  const ConvRow* rows;
  const HistoryStore* stores;
  const RecurrentSpan* spans;
  const Chunk* chunks;

  __device__ explicit DeltaWork(const DeltaHeader* header)
      : count(*header),
        rows(reinterpret_cast<const ConvRow*>(header + 1)),
        stores(reinterpret_cast<const HistoryStore*>(rows + count.rows)),
        spans(reinterpret_cast<const RecurrentSpan*>(stores + count.stores)),
        chunks(reinterpret_cast<const Chunk*>(spans + count.spans)) {}

  __device__ int first_span(DeltaPhase phase) const { return phase == DeltaPhase::leaves ? count.trunks : 0; }
  __device__ int end_span(DeltaPhase phase) const {
    return phase == DeltaPhase::trunks ? count.trunks : count.spans;
  }
};

// A DeltaCall as a kernel sees it.
template <class T>
struct DeltaView {
  RecurrenceSpec spec;
  const DeltaHeader* work;
  Rows<T> mixed, out, history, convolved, mixing;
  Rows<float> matrices, gates, fading;

  DeltaView(const DeltaCall& call)
      : spec(call.spec),
        work(call.work),
        mixed(call.mixed),
        out(call.out),
        history(call.history),
        convolved(call.convolved),
        mixing(call.mixing),
        matrices(call.matrices),
        gates(call.gates),
        fading(call.fading) {}

  // The first channel of what a value head reads.
  __device__ int query_col(int head) const {
    return head / (spec.value_heads / spec.key_heads) * spec.key_dim;
  }
  __device__ int key_col(int head) const { return spec.key_heads * spec.key_dim + query_col(head); }
  __device__ int value_col(int head) const {
    return 2 * spec.key_heads * spec.key_dim + head * spec.value_dim;
  }

  // `row` is numbered as in Predecessors.
  __device__ Pack<T, 8> input(int row, int col) const {
    if (row == Predecessors::kNoInput) return {};
    return *reinterpret_cast<const Pack<T, 8>*>(row < 0 ? history.at(~row, col) : mixed.at(row, col));
  }

  // Every row's convolution must be over, so this is left to the kernel after it.
  __device__ void store_history(const DeltaWork& list, int thread) const {
    const int col = thread * 8;
    if (col >= value_col(spec.value_heads)) return;
    for (int i = 0; i < list.count.stores; ++i) {
      const HistoryStore store = list.stores[i];
      Pack<T, 8> inputs[kHistory];
#pragma unroll
      for (int j = 0; j < kHistory; ++j) inputs[j] = input(store.inputs.rows[j], col);
#pragma unroll
      for (int j = 0; j < kHistory; ++j)
        *reinterpret_cast<Pack<T, 8>*>(history.at(store.first + j, col)) = inputs[j];
    }
  }
};

// A team is the blocks that hold one state between them. Trunks run in order, so they have one; leaves are
// dealt out to as many as make `blocks_each` blocks for each multiprocessor.
inline int count_teams(const DeltaCall& call, DeltaPhase phase, int team_blocks, int blocks_each) {
  return phase == DeltaPhase::leaves ? ceil_div(call.multiprocessors * blocks_each, team_blocks) : 1;
}

}  // namespace ratoon::cuda
