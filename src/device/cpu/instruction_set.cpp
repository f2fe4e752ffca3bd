#include <cstdlib>

#include "core/error.h"
#include "device/cpu/machine.h"
#include "device/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/instruction_set.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

namespace ratoon::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

// Dispatched as the kernels are, so it names the code that really runs.
const char* target_name() {
  return HWY_TARGET == HWY_AVX3 ? "avx512" : HWY_TARGET == HWY_AVX2 ? "avx2" : "portable";
}

}  // namespace ratoon::cpu::HWY_NAMESPACE

#if HWY_ONCE
#if HWY_ARCH_X86
#include <cpuid.h>
#endif

namespace ratoon::cpu {
namespace {

HWY_EXPORT(target_name);

constexpr std::string_view kVnni = "-vnni";

// Whether the processor has VNNI for the vectors of `target`.
bool has_vnni([[maybe_unused]] const std::string& target) {
#if HWY_ARCH_X86
  unsigned a = 0, b = 0, c = 0, d = 0;  // NOLINT(readability-isolate-declaration)
  if (target == "avx512") return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (c & bit_AVX512VNNI) != 0;
  if (target == "avx2") return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
#endif
  return false;
}

std::string choose_instruction_set() {
  const char* variable = std::getenv("RATOON_CPU");
  const std::string limit = variable != nullptr && *variable != '\0' ? variable : "avx512-vnni";
  const bool vnni = limit.ends_with(kVnni);
  const std::string widest = limit.substr(0, limit.size() - (vnni ? kVnni.size() : 0));
  if (widest != "avx512" && widest != "avx2" && limit != "portable") {
    fail("RATOON_CPU must be avx512-vnni, avx512, avx2-vnni, avx2 or portable, not \"{}\"", limit);
  }
  const auto excluded = widest == "avx512" ? 0 : widest == "avx2" ? HWY_AVX3 : HWY_AVX3 | HWY_AVX2;
  // Not DisableTargets: in Highway 1.0, asking what is supported afterwards undoes it.
  hwy::GetChosenTarget().Update(hwy::SupportedTargets() & ~excluded);
  std::string target = HWY_DYNAMIC_DISPATCH(target_name)();
  return vnni && has_vnni(target) ? target.append(kVnni) : target;
}

}  // namespace

const std::string& instruction_set() {
  static const std::string chosen = choose_instruction_set();
  return chosen;
}

bool uses_vnni() { return instruction_set().ends_with(kVnni); }

}  // namespace ratoon::cpu
#endif
