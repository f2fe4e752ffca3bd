// Attention on tensor cores over quantised keys and values. A block's codes travel to registers while the
// block before it is computed on, and are then expanded into shared memory.
#include "device/cuda/attention_tile.cuh"
#include "device/cuda/expand.cuh"

namespace ratoon::cuda {
namespace {

// One head's 8 levels in T, as a table of their low bytes and one of their high bytes.
template <class T>
struct Tq4Levels {
  std::uint32_t low[2], high[2];

  __device__ explicit Tq4Levels(float scale) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const std::uint32_t first = pack_pair<T>(tq4_value(4 * i) * scale, tq4_value(4 * i + 1) * scale);
      const std::uint32_t second = pack_pair<T>(tq4_value(4 * i + 2) * scale, tq4_value(4 * i + 3) * scale);
      low[i] = pick_bytes(first, second, 0x6420);
      high[i] = pick_bytes(first, second, 0x7531);
    }
  }

  __device__ uint4 expand(std::uint32_t word) const {
    std::uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t levels = (word & 0x77777777) >> i / 2 * 16;
      const std::uint32_t sizes =
          pick_bytes(pick_bytes(low[0], low[1], levels), pick_bytes(high[0], high[1], levels),
                     i % 2 == 0 ? 0x5140 : 0x7362);
      const std::uint32_t signs = pick_bytes(word << 4, word, i << 4 | (4 + i) << 12);
      pairs[i] = sizes ^ (signs & 0x80008000);
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
};

// A thread serves one key and its value, and takes every kSharers-th 16 bytes of their codes. Eight
// neighbouring threads have different keys, so their stores fall in different banks.
template <class T, int Head, KvFormat Format>
struct CodedKeys {
  static constexpr int kSharers = kAttentionThreads / Layout<Head>::kKeys;
  static constexpr int kPerLoad = Format == KvFormat::fp8 ? 16 : 32;  // elements
  static constexpr int kLoads = Head / kPerLoad / kSharers;

  uint4 codes[2][kLoads];
  float scales[2];

  __device__ static int key() { return threadIdx.x / (8 * kSharers) * 8 + threadIdx.x % 8; }
  __device__ static int part(int load) { return load * kSharers + threadIdx.x / 8 % kSharers; }

  // Keys past the end come out as zeros. Elements past the head are finite, and meet zeros in the queries.
  __device__ __forceinline__ void start(const AttentionCall& call, AttentionItem& item, int position,
                                        Layout<Head> /*shared*/, int /*stage*/) {
    const KvLayout layout{Format, call.kv_heads, call.head_dim};
    const bool exists = position + key() < item.mask.keys;
    const std::int64_t offset = exists ? item.keys.row(position + key()) * call.slots.k.stride : 0;
#pragma unroll
    for (int role = 0; role < 2; ++role) {
      const float* row =
          static_cast<const float*>(role == 0 ? call.slots.k.data : call.slots.v.data) + offset;
      const auto* head = reinterpret_cast<const uint4*>(row + layout.codes_at(item.kv_head) / 4);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        codes[role][i] = {};
        if (exists && part(i) * kPerLoad < call.head_dim) codes[role][i] = head[part(i)];
      }
      if constexpr (Format == KvFormat::tq4)
        scales[role] = exists ? row[layout.scale_at(item.kv_head) / 4] : 0;
    }
  }

  __device__ __forceinline__ void finish(Layout<Head> shared, int stage) const {
#pragma unroll
    for (int role = 0; role < 2; ++role) {
      const SharedTile<Head> tile = role == 0 ? shared.keys(stage) : shared.values(stage);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const std::uint32_t words[] = {codes[role][i].x, codes[role][i].y, codes[role][i].z,
                                       codes[role][i].w};
#pragma unroll
        for (int j = 0; j < kPerLoad / 8; ++j) {
          auto* to =
              static_cast<uint4*>(__cvta_shared_to_generic(tile.at(key(), part(i) * (kPerLoad / 8) + j)));
          if constexpr (Format == KvFormat::fp8) {
            *to = {expand_fp8<T>(words[2 * j], 0), expand_fp8<T>(words[2 * j], 1),
                   expand_fp8<T>(words[2 * j + 1], 0), expand_fp8<T>(words[2 * j + 1], 1)};
          } else {
            *to = Tq4Levels<T>(scales[role]).expand(words[j]);
          }
        }
      }
    }
  }
};

template <class T, int Head, KvFormat Format>
__global__ void __launch_bounds__(kAttentionThreads, kBlocksPerMultiprocessor)
    coded_attention_kernel(const __grid_constant__ AttentionCall call) {
  for_each_item(call, [&](const AttentionItem& item) {
    attend<T, Head, 1, CodedKeys<T, Head, Format>, WarpCores>(call, item, Layout<Head>::of_block());
  });
}

}  // namespace

void attend_to_codes(const Queue& queue, const AttentionCall& call) {
  with_head(call, [&]<class T, int Head>(T, Layout<Head> layout) {
    launch(queue, "tensor-core attention",
           call.format == KvFormat::fp8 ? coded_attention_kernel<T, Head, KvFormat::fp8>
                                        : coded_attention_kernel<T, Head, KvFormat::tq4>,
           layout.shape(call), call);
  });
}

}  // namespace ratoon::cuda
