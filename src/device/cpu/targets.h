#pragma once

// The instruction sets that Highway compiles each kernel for: AVX-512, AVX2, and whatever the compiler may
// assume, which is NEON on aarch64. Kernels keep arrays of vectors, which rules out SVE. The bits
// below HWY_AVX3 are its later extensions, of which newer versions have more.
#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

#include <hwy/targets.h>
