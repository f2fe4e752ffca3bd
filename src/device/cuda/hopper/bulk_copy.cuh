// Typed wrappers for Hopper's copy engine, its barriers and its clusters of blocks.
#pragma once

#include <cuda.h>

#include "device/cuda/mma.cuh"

namespace ratoon::cuda::hopper {

// In shared memory. A phase ends when so many threads have arrived, and the bytes that they expect.
struct Barrier {
  std::uint32_t address;

  __device__ void start(int threads) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(threads) : "memory");
  }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // At its twin in this block of the cluster.
  __device__ void arrive_at(int block) const {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address),
        "r"(block)
        : "memory");
  }

  __device__ void wait(int parity) const {
    std::uint32_t ended = 0;
    while (ended == 0) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(ended)
                   : "r"(address), "r"(parity)
                   : "memory");
    }
  }
};

// Every thread of the cluster meets here.
__device__ inline void join_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The same, and then each sees what the others have written to shared memory.
__device__ inline void share_in_cluster() {
#if CUDART_VERSION >= 12080
  // The barrier's own fence would wait for global memory too.
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  join_cluster();
#else
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

// From this place in that block's shared memory.
__device__ inline Floats<4> load_from_block(int block, std::uint32_t address) {
  Floats<4> got;
  asm volatile(
      "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %4, %5;"
      "  ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [twin]; }"
      : "=f"(got.values[0]), "=f"(got.values[1]), "=f"(got.values[2]), "=f"(got.values[3])
      : "r"(address), "r"(block)
      : "memory");
  return got;
}

__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Starts copying the box whose corner is at `row` and `byte`. What lies outside the tensor comes as zeros.
__device__ inline void copy_box(std::uint32_t to, const CUtensorMap& map, int row, int byte,
                                Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
      "[%4];" ::"r"(to),
      "l"(&map), "r"(byte), "r"(row), "r"(barrier.address)
      : "memory");
}

// The same, for bytes that the cache had better drop first.
__device__ inline void copy_box_once(std::uint32_t to, const CUtensorMap& map, int row, int byte,
                                     Barrier barrier) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      "  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], policy; }" ::"r"(to),
      "l"(&map), "r"(byte), "r"(row), "r"(barrier.address)
      : "memory");
}

// As copy_box, to both blocks of a cluster.
__device__ inline void copy_box_to_pair(std::uint32_t to, const CUtensorMap& map, int row, int byte,
                                        Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(byte), "r"(row), "r"(barrier.address), "h"(std::uint16_t{3})
      : "memory");
}

}  // namespace ratoon::cuda::hopper
