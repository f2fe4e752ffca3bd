// Attention on tensor cores over quantised keys and values. A block's codes travel to registers while the
// block before it is computed on, and are then expanded into shared memory.
#include "device/cuda/attention_tile.cuh"

namespace ratoon::cuda {
namespace {

// Each digit of `picks` chooses one of the 8 bytes; with 8 added, it chooses that byte's top bit, repeated.
__device__ inline std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t picks) {
  std::uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(picks));
  return picked;
}

// Two of a word's four codes. Their bits move to T's fields, and a product makes up for T's larger bias.
template <class T>
__device__ std::uint32_t expand_fp8(std::uint32_t word, int pair) {
  const std::uint32_t widened = pick_bytes(word, 0, pair == 0 ? 0x9180 : 0xb3a2);
  std::uint32_t result;
  if constexpr (std::is_same_v<T, __half>) {
    asm("mul.f16x2 %0, %1, %2;" : "=r"(result) : "r"(widened << 7 & 0xbf80bf80), "r"(0x5c005c00));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(result)
        : "r"(widened << 4 & 0x87f087f0), "r"(0x7b807b80), "r"(0x80008000));
  }
  return result;
}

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
    attend<T, Head, 1, CodedKeys<T, Head, Format>>(call, item, Layout<Head>::of_block());
  });
}

template <int Head, KvFormat Format>
void launch_for(const Queue& queue, const AttentionCall& call) {
  launch(queue, "tensor-core attention",
         call.slots.q.type == DType::float16 ? coded_attention_kernel<__half, Head, Format>
                                             : coded_attention_kernel<__nv_bfloat16, Head, Format>,
         Layout<Head>::shape(call), call);
}

template <KvFormat Format>
void launch_for_format(const Queue& queue, const AttentionCall& call) {
  if (call.head_dim <= 64) return launch_for<64, Format>(queue, call);
  if (call.head_dim <= 128) return launch_for<128, Format>(queue, call);
  launch_for<256, Format>(queue, call);
}

}  // namespace

void attend_to_codes(const Queue& queue, const AttentionCall& call) {
  if (call.format == KvFormat::fp8) return launch_for_format<KvFormat::fp8>(queue, call);
  launch_for_format<KvFormat::tq4>(queue, call);
}

}  // namespace ratoon::cuda
