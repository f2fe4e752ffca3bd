// Encodes keys and values, with a thread for each 8 elements.
#include "device/cuda/cuda_device.h"
#include "device/cuda/kv_rotation.cuh"
#include "device/cuda/kv_store.h"

namespace ratoon::cuda {
namespace {

// Products are rounded before they are added, as on the CPU.
__device__ float root_mean_square(const Floats<8>& x, int lanes) {
  float sum = 0;
#pragma unroll
  for (const float value : x.values) sum += __fmul_rn(value, value);
  for (int step = 1; step < lanes; step *= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
  return sqrtf(sum / static_cast<float>(8 * lanes));
}

template <class T>
__global__ void store_kv_kernel(KvLayout layout, Rows<T> k, Rows<T> v, Rows<float> k_slot, Rows<float> v_slot,
                                const int* kv_rows, int rows) {
  const int lanes = layout.head_dim / 8;
  const int lane = thread_item() % lanes;
  const int head = thread_item() / lanes % layout.heads;
  const bool is_key = thread_item() / lanes / layout.heads % 2 == 0;
  const int row = thread_item() / lanes / layout.heads / 2;
  wait_for_inputs();
  // Threads with nothing to store stay for the shuffles.
  const int target = row < rows ? kv_rows[row] : -1;
  Floats<8> x{};
  if (target >= 0) x = (is_key ? k : v).load(row, head * layout.head_dim + 8 * lane);
  auto* to = reinterpret_cast<std::uint8_t*>((is_key ? k_slot : v_slot).at(max(target, 0)));

  if (layout.format == KvFormat::fp8) {
    std::uint64_t codes = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) codes |= std::uint64_t{fp8_code(x.values[i])} << 8 * i;
    if (target >= 0) reinterpret_cast<std::uint64_t*>(to + layout.codes_at(head))[lane] = codes;
    return;
  }
  rotate_head(x, lanes);
  const float scale = root_mean_square(x, lanes);
  if (target < 0) return;
  std::uint32_t codes = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) codes |= tq4_code(x.values[i], scale) << 4 * i;
  reinterpret_cast<std::uint32_t*>(to + layout.codes_at(head))[lane] = codes;
  if (lane == 0) *reinterpret_cast<float*>(to + layout.scale_at(head)) = scale;
}

}  // namespace

void store_kv(Device& device, const KvLayout& layout, Tensor k, Tensor v, const SlotTensors& slots,
              Indices kv_rows) {
  const LaunchShape shape = threads_for(std::int64_t{k.rows} * 2 * layout.heads * (layout.head_dim / 8));
  with_type(k.type, [&]<class T>(T) {
    launch(static_cast<CudaDevice&>(device).queue(), "store_kv", store_kv_kernel<T>, shape, layout, k, v,
           slots.k, slots.v, kv_rows.data(), k.rows);
  });
}

}  // namespace ratoon::cuda
