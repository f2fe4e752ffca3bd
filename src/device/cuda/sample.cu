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
  static constexpr int kInFlight = 8;

  const float* logits;
  int count;
  unsigned long long wanted = ~0ULL;  // a bit for each of this thread's batches; the last is for all the rest

  // Calls f(token, logit), and returns the batches in which that was ever true.
  template <class F>
  __device__ unsigned long long for_each(F f) const {
    unsigned long long found = 0;
    unsigned long long batch = 1;
    for (int first = threadIdx.x; first < count && batch <= wanted;
         first += kInFlight * kThreads, batch = max(batch, batch << 1)) {
      if ((wanted & batch) == 0) continue;
      float values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) values[i] = logits[min(first + i * kThreads, count - 1)];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads < count && f(first + i * kThreads, values[i])) found |= batch;
      }
    }
    return found;
  }

  // The first token with the highest score. `own_key` is that of this thread's highest.
  template <class Score>
  __device__ int best(Score score, unsigned& own_key) const {
    __shared__ unsigned long long shared;
    unsigned long long own = 0;
    for_each([&](int token, float logit) {
      own = max(own, static_cast<unsigned long long>(key_of(score(token, logit))) << 32 |
                         ~static_cast<unsigned>(token));
      return false;
    });
    own_key = own >> 32;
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

  // One warp goes down the bins, eight to a lane, until they hold what is wanted, or else to the last.
  __device__ void choose_bin(int shift) {
    const unsigned top = 255 - 8 * threadIdx.x;
    unsigned own = 0;
    for (int i = 0; i < 8; ++i) own += bins[top - i];
    unsigned through = own;
    for (int step = 1; step < 32; step *= 2) {
      const unsigned before = __shfl_up_sync(kAllLanes, through, step);
      through += threadIdx.x >= step ? before : 0;
    }
    unsigned left = wanted;
    const unsigned enough = __ballot_sync(kAllLanes, through >= left) | 1U << 31;
    __syncwarp();
    if (threadIdx.x != __ffs(enough) - 1) return;
    left -= through - own;
    unsigned bin = top;
    for (; bin > 0 && bins[bin] < left; --bin) left -= bins[bin];
    wanted = left;
    key |= bin << shift;
  }

  // The highest key, from `least` up, at and above which the weights add up to `target`. `each` calls its
  // argument with each of this thread's keys, and a function that gives its weight.
  template <class Each>
  __device__ unsigned cut_off(unsigned least, unsigned target, Each each) {
    __syncthreads();
    if (threadIdx.x == 0) key = 0, wanted = target;
    for (int shift = 24; shift >= 0; shift -= 8) {
      for (int i = threadIdx.x; i < 256 * 32; i += kThreads) lanes[i / 32][i % 32] = 0;
      __syncthreads();
      const unsigned known = key >> shift >> 8;
      each([&](unsigned own, auto weight) {
        if (own >= least && own >> shift >> 8 == known)
          atomicAdd(&lanes[own >> shift & 255][threadIdx.x % 32], weight());
      });
      __syncthreads();
      if (threadIdx.x < 256) {
        unsigned sum = 0;
        for (int i = 0; i < 32; ++i) sum += lanes[threadIdx.x][(threadIdx.x + i) % 32];
        bins[threadIdx.x] = sum;
      }
      __syncthreads();
      if (threadIdx.x < 32) choose_bin(shift);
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
  unsigned own_key;
  Row row{logits.at(blockIdx.x), count};
  int token = row.best([](int, float logit) { return isnan(logit) ? INFINITY : logit; }, own_key);
  const float peak = row.logits[token];
  if (!isfinite(peak)) {
    token = draw.fallback;
  } else if (rule.temperature > 0) {
    const auto scaled = [&](float logit) { return (logit - peak) / rule.temperature; };
    // Below this no noise can lift a token to the top.
    unsigned least = key_of(peak - 30 * rule.temperature);
    // The threads' highest logits bound the kth highest of all, which leaves very few batches to look at
    // again.
    if (rule.top_k > 0)
      least = histogram.cut_off(least, rule.top_k, [&](auto add) { add(own_key, [] { return 1U; }); });
    if (rule.top_k > 0 || rule.top_p < 1)
      row.wanted = row.for_each([&](int, float logit) { return key_of(logit) >= least; });
    const auto cut_off = [&](unsigned target, auto weight) {
      return histogram.cut_off(least, target, [&](auto add) {
        row.for_each(
            [&](int, float logit) { return add(key_of(logit), [&] { return weight(logit); }), false; });
      });
    };
    if (rule.top_k > 0) least = cut_off(rule.top_k, [](float) { return 1U; });
    if (rule.top_p < 1) {
      float total = 0;
      row.for_each(
          [&](int, float logit) { return total += key_of(logit) >= least ? expf(scaled(logit)) : 0, false; });
      const float unit = 0x1p31F / block_reduce(total, Sum());
      least = cut_off(max(__float2uint_rn(rule.top_p * 0x1p31F), 1U),
                      [&](float logit) { return __float2uint_rn(expf(scaled(logit)) * unit); });
    }
    if (rule.min_p > 0) least = max(least, key_of(peak + rule.temperature * logf(rule.min_p)));
    token = row.best(
        [&](int candidate, float logit) {
          if (key_of(logit) < least) return -INFINITY;
          return scaled(logit) - logf(-log1pf(-rule.uniform(draw.position, candidate)));
        },
        own_key);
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

template <class T>
__global__ void accept_kernel(const int* guesses, int most, const int* drawn, Rows<T> states, int cols,
                              int* count, Rows<T> kept) {
  wait_for_inputs();
  int right = 0;
  while (right < most && guesses[right] == drawn[right]) ++right;
  if (thread_item() == 0) *count = right;
  if (const int col = thread_item() * 8; col < cols) kept.store(0, col, states.load(right, col));
}

}  // namespace

void CudaDevice::accept(Indices guesses, const int* drawn, Tensor states, int* count, Tensor kept) {
  with_type(states.type, [&]<class T>(T) {
    launch(queue(), "accept", accept_kernel<T>, threads_for(states.cols / 8), guesses.data(), guesses.size(),
           drawn, states, states.cols, count, kept);
  });
}

void CudaDevice::penalise(Tensor logits, std::span<const Penalty> penalties) {
  launch(queue(), "penalise", penalise_kernel, threads_for(std::ssize(penalties)), logits, penalties.data(),
         penalties.size());
}

void CudaDevice::sample(Tensor logits, const RowDraw* draws, int* tokens) {
  launch(queue(), "sample", sample_kernel, {static_cast<unsigned>(logits.rows), kThreads}, logits,
         logits.cols, draws, tokens);
}

}  // namespace ratoon::cuda
