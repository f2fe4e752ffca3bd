// What the host tells the DeltaNet kernels.
#pragma once

#include "device/cuda/runtime.h"
#include "device/recurrence_plan.h"

namespace ratoon::cuda {

constexpr int kChunk = 64;         // rows
constexpr int kChunkedHead = 128;  // the size of the heads that the chunked kernels take

// Up to kChunk rows of a span, counted from its start.
struct Chunk {
  int first;
  int count;
};

// A work list is this header, then the rows, the stores, the spans and the chunks. It lives in device memory,
// so that a captured launch follows later plans.
struct alignas(16) DeltaHeader {
  int rows;
  int stores;
  int trunks;
  int spans;  // the trunks, then the leaves
  int chunks;
};

// Which of a plan's spans a launch advances. One that takes the trunks also stores their history.
enum class DeltaPhase { trunks, leaves, both };

// One layer of a pass.
struct DeltaCall {
  RecurrenceSpec spec;
  const DeltaHeader* work = nullptr;
  DeltaWeights weights;
  Tensor mixed, a, b, out;
  Tensor matrices;  // float32, a row for each state: [value_heads][value_dim][key_dim]
  Tensor history;
  // What `convolve` leaves for each row: q, k and v, and each head's float32 log2(decay) and beta.
  Tensor convolved, gates;
  // What `solve_chunks` leaves for each head and row, at head * spec.max_rows + row. `mixing` is how much
  // each row of the chunk counts in this one's change to the state, then in its output. `fading` is four
  // floats: the decay from the chunk's start through this row, that from here to its end, and two unused.
  Tensor mixing, fading;
  int multiprocessors = 0;
};

void convolve(const Queue& queue, const DeltaCall& call);
void advance_by_rows(const Queue& queue, const DeltaCall& call, DeltaPhase phase);
void solve_chunks(const Queue& queue, const DeltaCall& call);
void advance_by_chunks(const Queue& queue, const DeltaCall& call, DeltaPhase phase);

}  // namespace ratoon::cuda
