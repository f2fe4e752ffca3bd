// The host's part of a product on Hopper.
#include <cudaTypedefs.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "device/cuda/hopper/linear.h"

namespace ratoon::cuda::hopper {
namespace {

// In clocks. The constants were fitted to an H100's times for every tiling of 40 shapes, with float32
// Partials. The widest tile's second reading of x is counted, not fitted.
double estimate(const ProductCall& call, const Tiling& tiling, int multiprocessors, bool norm_follows) {
  // In a clock, for all blocks together.
  constexpr double kCacheBytes = 5400;
  constexpr double kMemoryBytes = 1750;
  constexpr double kLaunch = 1500;
  const int half = tiling.half;
  const double weights = 2.0 * half * kStepBytes;
  const double tensor_cores = 8 * half * (tiling.cluster == 1 ? 1.05 : 1);
  const double shared_memory = 270 + 6 * half + (2 * half > kWidestInstruction ? kTileRows : 0);
  const double cache = (kStepBytes * std::min(call.x.rows, kTileRows) + weights / tiling.cluster) *
                       tiling.blocks / kCacheBytes;
  const double memory = weights * tiling.blocks / ceil_div(call.x.rows, kTileRows) / kMemoryBytes;
  const double tile =
      ceil_div(steps_of(call), tiling.splits) * std::max({tensor_cores, shared_memory, cache, memory}) + 240 +
      26 * half;

  double time = tile * ceil_div(tiling.items(call), multiprocessors / tiling.cluster);
  const double results = 1.0 * call.out.rows * call.out.cols;
  if (tiling.splits > 1) time += tiling.splits * results / 230 + (norm_follows ? 0 : kLaunch);
  return time;
}

}  // namespace

Tiling plan(const ProductCall& call, int multiprocessors, std::size_t room_for_partials, bool norm_follows) {
  const int most_splits =
      call.epilogue != Epilogue::none
          ? 1
          : static_cast<int>(std::clamp<std::size_t>(room_for_partials / (2 * call.out.bytes()), 1,
                                                     std::min(8, steps_of(call))));
  Tiling best;
  double least = INFINITY;
  for (const int half : kHalves) {
    // A half must lie within one block of scales.
    if (call.w.format.block_rows > 0 && kScaleBlock % half != 0) continue;
    for (const int cluster : {2, 1}) {
      for (Tiling tiling{half, cluster}; tiling.splits <= most_splits; ++tiling.splits) {
        tiling.blocks = cluster * std::min(tiling.items(call), multiprocessors / cluster);
        if (const double time = estimate(call, tiling, multiprocessors, norm_follows); time < least) {
          least = time;
          best = tiling;
        }
      }
    }
  }
  return best;
}

CUtensorMap map_of(const void* data, int rows, std::size_t row_bytes, std::size_t stride, int height) {
  // Asked of the runtime, so that the program need not link to the driver.
  static const auto encode = [] {
    void* found = nullptr;
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault),
          "setting up");
#else
    check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &found, cudaEnableDefault), "setting up");
#endif
    if (found == nullptr)
      fail<DeviceError>("this driver cannot describe tensors; update it, or use --portable-kernels");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(found);
  }();
  const cuuint64_t sizes[] = {row_bytes, static_cast<cuuint64_t>(rows)};
  const cuuint64_t strides[] = {stride};
  const cuuint32_t box[] = {kStepBytes, static_cast<cuuint32_t>(height)};
  const cuuint32_t every[] = {1, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, const_cast<void*>(data), sizes, strides, box, every,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS)
    fail<DeviceError>("CUDA refused to describe {} rows of {} bytes (error {})", rows, row_bytes,
                      static_cast<int>(result));
  return map;
}

}  // namespace ratoon::cuda::hopper
