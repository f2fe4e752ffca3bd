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
namespace ratoon::cpu {
namespace {

HWY_EXPORT(target_name);

std::string choose_instruction_set() {
  const char* variable = std::getenv("RATOON_CPU");
  const std::string limit = variable != nullptr && *variable != '\0' ? variable : "avx512";
  if (limit != "avx512" && limit != "avx2" && limit != "portable") {
    fail("RATOON_CPU must be avx512, avx2 or portable, not \"{}\"", limit);
  }
  const auto excluded = limit == "avx512" ? 0 : limit == "avx2" ? HWY_AVX3 : HWY_AVX3 | HWY_AVX2;
  // Not DisableTargets: in Highway 1.0, asking what is supported afterwards undoes it.
  hwy::GetChosenTarget().Update(hwy::SupportedTargets() & ~excluded);
  return HWY_DYNAMIC_DISPATCH(target_name)();
}

}  // namespace

const std::string& instruction_set() {
  static const std::string chosen = choose_instruction_set();
  return chosen;
}

}  // namespace ratoon::cpu
#endif
