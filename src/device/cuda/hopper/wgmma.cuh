// Typed wrappers for Hopper's asynchronous products, which four warps issue together. Warp w has rows 16 w to
// 16 w + 15 of the 64, and a lane holds four sums for each 8 columns, as in multiply_add.
#pragma once

#include "device/cuda/mma.cuh"

namespace ratoon::cuda::hopper {

struct Fp8;

// A matrix in shared memory, in atoms of 8 rows by 128 bytes that are permuted as SharedTile's are.
struct Descriptor {
  std::uint32_t low, high;

  // The steps are in bytes, to the atom below and to the one beside.
  __device__ Descriptor(std::uint32_t address, int down, int across = 1024)
      : low((address & 0x3ffff) >> 4 | across >> 4 << 16), high(down >> 4 | 1 << 30) {}

  __device__ std::uint64_t after(int bytes) const { return std::uint64_t{high} << 32 | (low + (bytes >> 4)); }
};

// Comes between writing sums or operands in registers, and the products that use them.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void end_product_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
__device__ void wait_for_product_groups() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving their uses across this point, since products write them behind its back.
template <int Count>
__device__ __forceinline__ void pin(float* sums) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// An instruction names each of its sums.
#define RATOON_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define RATOON_NAMES_16 RATOON_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define RATOON_NAMES_24 RATOON_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define RATOON_NAMES_32 RATOON_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define RATOON_NAMES_48 \
  RATOON_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define RATOON_NAMES_64 \
  RATOON_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define RATOON_NAMES_68 RATOON_NAMES_64 ", %64, %65, %66, %67"
#define RATOON_NAMES_72 RATOON_NAMES_68 ", %68, %69, %70, %71"
#define RATOON_NAMES_96                                                                               \
  RATOON_NAMES_72                                                                                     \
  ", %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, " \
  "%91, %92, %93, %94, %95"
#define RATOON_NAMES_104 RATOON_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define RATOON_NAMES_128                                                                               \
  RATOON_NAMES_104                                                                                     \
  ", %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, " \
  "%120, %121, %122, %123, %124, %125, %126, %127"
#define RATOON_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define RATOON_SIXTEEN(i) RATOON_FOUR(i), RATOON_FOUR(i + 4), RATOON_FOUR(i + 8), RATOON_FOUR(i + 12)
#define RATOON_SUMS_8 RATOON_FOUR(0), RATOON_FOUR(4)
#define RATOON_SUMS_16 RATOON_SIXTEEN(0)
#define RATOON_SUMS_24 RATOON_SUMS_16, RATOON_FOUR(16), RATOON_FOUR(20)
#define RATOON_SUMS_32 RATOON_SUMS_16, RATOON_SIXTEEN(16)
#define RATOON_SUMS_48 RATOON_SUMS_32, RATOON_SIXTEEN(32)
#define RATOON_SUMS_64 RATOON_SUMS_48, RATOON_SIXTEEN(48)
#define RATOON_SUMS_68 RATOON_SUMS_64, RATOON_FOUR(64)
#define RATOON_SUMS_72 RATOON_SUMS_68, RATOON_FOUR(68)
#define RATOON_SUMS_96 RATOON_SUMS_64, RATOON_SIXTEEN(64), RATOON_SIXTEEN(80)
#define RATOON_SUMS_104 RATOON_SUMS_96, RATOON_FOUR(96), RATOON_FOUR(100)
#define RATOON_SUMS_128 RATOON_SUMS_96, RATOON_SIXTEEN(96), RATOON_SIXTEEN(112)
#define RATOON_WGMMA(n, count, kind, rest, ...)                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n kind " {" RATOON_NAMES_##count "}, " rest ";" \
               : RATOON_SUMS_##count                                                                \
               : __VA_ARGS__)
#define RATOON_WGMMA_16_BITS(n, count, rest, ...)                 \
  if constexpr (N == n && std::is_same_v<T, __half>)              \
    RATOON_WGMMA(n, count, "k16.f32.f16.f16", rest, __VA_ARGS__); \
  if constexpr (N == n && std::is_same_v<T, __nv_bfloat16>)       \
  RATOON_WGMMA(n, count, "k16.f32.bf16.bf16", rest, __VA_ARGS__)

// sums (64 x N) += a b^T over 32 bytes of their rows; or without kAdd, sums = that.
template <class T, int N, bool kAdd = true>
__device__ __forceinline__ void multiply_shared(float* sums, std::uint64_t a, std::uint64_t b) {
#define RATOON_CASE(n, count, operands)                                                    \
  RATOON_WGMMA_16_BITS(n, count, operands ", 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{kAdd})); \
  if constexpr (N == n && std::is_same_v<T, Fp8>)                                          \
  RATOON_WGMMA(n, count, "k32.f32.e4m3.e4m3", operands ", 1, 1", "l"(a), "l"(b), "n"(int{kAdd}))
  RATOON_CASE(16, 8, "%8, %9, %10");
  RATOON_CASE(32, 16, "%16, %17, %18");
  RATOON_CASE(48, 24, "%24, %25, %26");
  RATOON_CASE(64, 32, "%32, %33, %34");
  RATOON_CASE(96, 48, "%48, %49, %50");
  RATOON_CASE(128, 64, "%64, %65, %66");
  RATOON_CASE(136, 68, "%68, %69, %70");
  RATOON_CASE(144, 72, "%72, %73, %74");
  RATOON_CASE(192, 96, "%96, %97, %98");
  RATOON_CASE(208, 104, "%104, %105, %106");
  RATOON_CASE(256, 128, "%128, %129, %130");
#undef RATOON_CASE
}

// sums (64 x N) += a (64 x 16) b (16 x N); or with kTransposed, b is N x 16.
template <class T, int N, bool kTransposed = false>
__device__ __forceinline__ void multiply_registers(float* sums, const Fragment& a, std::uint64_t b) {
#define RATOON_CASE(n, count, operands)                                                       \
  RATOON_WGMMA_16_BITS(n, count, operands, "r"(a.parts[0]), "r"(a.parts[1]), "r"(a.parts[2]), \
                       "r"(a.parts[3]), "l"(b), "n"(int{!kTransposed}))
  RATOON_CASE(16, 8, "{%8, %9, %10, %11}, %12, 1, 1, 1, %13");
  RATOON_CASE(32, 16, "{%16, %17, %18, %19}, %20, 1, 1, 1, %21");
  RATOON_CASE(48, 24, "{%24, %25, %26, %27}, %28, 1, 1, 1, %29");
  RATOON_CASE(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, %37");
  RATOON_CASE(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, %69");
  RATOON_CASE(256, 128, "{%128, %129, %130, %131}, %132, 1, 1, 1, %133");
#undef RATOON_CASE
}

}  // namespace ratoon::cuda::hopper
