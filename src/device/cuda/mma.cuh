// Typed wrappers for the PTX that tensor-core kernels need, from compute capability 8.0.
#pragma once

#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

// Rows of `Cols` 16-bit elements in shared memory, in atoms of 8 rows by 128 bytes. The 16-byte chunks of a
// row are permuted by the row's number, so that 8 rows of one column lie in different banks.
template <int Cols>
struct SharedTile {
  static constexpr int kChunks = Cols / 8;
  static constexpr int kRowBytes = Cols * 2;

  static_assert(Cols % 64 == 0);

  std::uint32_t address;

  __device__ std::uint32_t at(int row, int chunk) const {
    return address + (row & ~7) * kRowBytes + (chunk & ~7) * 128 + (row & 7) * 128 +
           (((chunk ^ row) & 7) << 4);
  }
  // `row` is a multiple of 8.
  __device__ SharedTile from(int row) const { return {address + row * kRowBytes}; }
};

// Starts copying 16 bytes. Unless `valid`, it writes zeros and reads nothing.
__device__ inline void copy_async(std::uint32_t to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0)
               : "memory");
}

// Unless `wanted`, it writes nothing either.
__device__ inline void copy_async_if(bool wanted, std::uint32_t to, const void* from) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(to),
      "l"(from), "r"(int{wanted})
      : "memory");
}

// The compiler would branch around each store, and then begin no load of a value before the store of the
// last.
__device__ inline void store_if(bool wanted, void* to, uint4 words) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1, %2, %3, %4}; }" ::"l"(to),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(int{wanted}));
}

// These are for this thread's copies.
__device__ inline void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
__device__ void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8x8 matrices across a warp. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
struct Fragment {
  std::uint32_t parts[4];

  __device__ static Fragment load(std::uint32_t row) {
    Fragment f;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.parts[0]), "=r"(f.parts[1]), "=r"(f.parts[2]), "=r"(f.parts[3])
                 : "r"(row)
                 : "memory");
    return f;
  }

  __device__ static Fragment load_transposed(std::uint32_t row) {
    Fragment f;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.parts[0]), "=r"(f.parts[1]), "=r"(f.parts[2]), "=r"(f.parts[3])
                 : "r"(row)
                 : "memory");
    return f;
  }
};

// sum (16x8) += a (16x16) b (16x8). Lane l holds rows l / 4 and l / 4 + 8 of the sum, two columns from l % 4
// * 2.
template <class T>
__device__ void multiply_add(float (&sum)[4], const Fragment& a, std::uint32_t b_top,
                             std::uint32_t b_bottom) {
#define RATOON_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(a.parts[0]), "r"(a.parts[1]), "r"(a.parts[2]), "r"(a.parts[3]), "r"(b_top), "r"(b_bottom))
  if constexpr (std::is_same_v<T, __half>) {
    RATOON_MMA("f16");
  } else {
    RATOON_MMA("bf16");
  }
#undef RATOON_MMA
}

template <class T>
__device__ std::uint32_t pack_pair(float low, float high) {
  std::uint32_t pair;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

__device__ inline float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace ratoon::cuda
