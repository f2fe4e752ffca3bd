#pragma once

namespace ratoon {

#ifdef __x86_64__
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const auto& loops) { loops(); }
#endif

// Runs plain loops over pixels in the widest vectors that suit them. x86-64's baseline can neither shuffle
// bytes nor multiply 32-bit lanes. The results are the same either way.
void vectorised(const auto& loops) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return with_avx2(loops);
#endif
  loops();
}

}  // namespace ratoon
