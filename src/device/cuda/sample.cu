// A block draws one token. Cut-offs are found a byte at a time in integer histograms, so nothing is sorted
// and no order of additions can change them.
#include "device/cuda/cuda_device.h"
#include "device/cuda/kernel.cuh"

namespace ratoon::cuda {
namespace {

constexpr int kThreads = 1024;

// Unsigned keys in the order of the floats.
__device__ unsigned key_of(float value) {
  const unsigned bits = __float_as_uint(value + 0.0F);
  return bits >> 31 ? ~bits : bits | 1U << 31;
}

struct Row {
  const float* logits;
  int count;

  template <class F>
  __device__ void for_each(F f) const {
    constexpr int kInFlight = 8;
    for (int first = threadIdx.x; first < count; first += kInFlight * kThreads) {
      float values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) values[i] = logits[min(first + i * kThreads, count - 1)];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads < count) f(first + i * kThreads, values[i]);
      }
    }
  }

  // The first token with the highest score.
  template <class Score>
  __device__ int best(Score score) const {
    __shared__ unsigned long long shared;
    unsigned long long own = 0;
    for_each([&](int token, float logit) {
      own = max(own, static_cast<unsigned long long>(key_of(score(token, logit))) << 32 |
                         ~static_cast<unsigned>(token));
    });
    for (int step = 16; step > 0; step /= 2) own = max(own, __shfl_xor_sync(kAllLanes, own, step));
    if (threadIdx.x == 0) shared = 0;
    __syncthreads();
    if (threadIdx.x % 32 == 0) atomicMax(&shared, own);
    __syncthreads();
    return static_cast<int>(~static_cast<unsigned>(shared));
  }
};

struct Histogram {
  unsigned lanes[256][32];  // a copy for each lane, so that none waits for another
  unsigned bins[256];
  unsigned key, wanted;

  // The highest key, from `least` up, at and above which the weights add up to `target`.
  template <class Weight>
  __device__ unsigned cut_off(const Row& row, unsigned least, unsigned target, Weight weight) {
    __syncthreads();
    if (threadIdx.x == 0) key = 0, wanted = target;
    for (int shift = 24; shift >= 0; shift -= 8) {
      for (int i = threadIdx.x; i < 256 * 32; i += kThreads) lanes[i / 32][i % 32] = 0;
      __syncthreads();
      const unsigned known = key >> shift >> 8;
      row.for_each([&](int, float logit) {
        const unsigned own = key_of(logit);
        if (own >= least && own >> shift >> 8 == known) {
          atomicAdd(&lanes[own >> shift & 255][threadIdx.x % 32], weight(logit));
        }
      });
      __syncthreads();
      if (threadIdx.x < 256) {
        unsigned sum = 0;
        for (int i = 0; i < 32; ++i) sum += lanes[threadIdx.x][(threadIdx.x + i) % 32];
        bins[threadIdx.x] = sum;
      }
      __syncthreads();
      if (threadIdx.x == 0) {
        unsigned bin = 255;
        unsigned left = wanted;
        for (; bin > 0 && bins[bin] < left; --bin) left -= bins[bin];
        wanted = left;
        key |= bin << shift;
      }
    }
    __syncthreads();
    return max(key, least);
  }
};

__global__ void __launch_bounds__(kThreads)
    sample_kernel(Rows<float> logits, int count, const RowDraw* draws, int* tokens) {
  __shared__ Histogram histogram;
  wait_for_inputs();
  const RowDraw draw = draws[blockIdx.x];
  const SamplingRule& rule = draw.rule;
  for (int token = threadIdx.x; draw.allowed != nullptr && token < count; token += kThreads) {
    if (draw.forbids(token)) *logits.at(blockIdx.x, token) = -INFINITY;
  }
  __syncthreads();
  const Row row{logits.at(blockIdx.x), count};
  int token = row.best([](int, float logit) { return isnan(logit) ? INFINITY : logit; });
  const float peak = row.logits[token];
  if (!isfinite(peak)) {
    token = draw.fallback;
  } else if (rule.temperature > 0) {
    const auto scaled = [&](float logit) { return (logit - peak) / rule.temperature; };
    // Below this no noise can lift a token to the top.
    unsigned least = key_of(peak - 30 * rule.temperature);
    if (rule.top_k > 0) least = histogram.cut_off(row, least, rule.top_k, [](float) { return 1U; });
    if (rule.top_p < 1) {
      float total = 0;
      row.for_each([&](int, float logit) { total += key_of(logit) >= least ? expf(scaled(logit)) : 0; });
      const float unit = 0x1p31F / block_reduce(total, Sum());
      least = histogram.cut_off(row, least, max(__float2uint_rn(rule.top_p * 0x1p31F), 1U),
                                [&](float logit) { return __float2uint_rn(expf(scaled(logit)) * unit); });
    }
    if (rule.min_p > 0) least = max(least, key_of(peak + rule.temperature * logf(rule.min_p)));
    token = row.best([&](int candidate, float logit) {
      if (key_of(logit) < least) return -INFINITY;
      return scaled(logit) - logf(-log1pf(-rule.uniform(draw.position, candidate)));
    });
  }
  if (threadIdx.x == 0) tokens[blockIdx.x] = token;
}

__global__ void penalise_kernel(Rows<float> logits, const Penalty* penalties, unsigned count) {
  wait_for_inputs();
  if (thread_item() >= count) return;
  const Penalty penalty = penalties[thread_item()];
  float* logit = logits.at(penalty.row, penalty.token);
  *logit = penalty.applied_to(*logit);
}

}  // namespace

void CudaDevice::penalise(Tensor logits, std::span<const Penalty> penalties) {
  launch(queue(), "penalise", penalise_kernel, threads_for(std::ssize(penalties)), logits, penalties.data(),
         penalties.size());
}

void CudaDevice::sample(Tensor logits, const RowDraw* draws, int* tokens) {
  launch(queue(), "sample", sample_kernel, {static_cast<unsigned>(logits.rows), kThreads}, logits,
         logits.cols, draws, tokens);
}

}  // namespace ratoon::cuda
