#pragma once

#include <cstddef>
#include <string>

// What this process may use, within the limits of its container.
namespace ratoon::cpu {

int usable_cores();
std::size_t available_memory();
std::size_t peak_resident_memory();

// "avx512", "avx2" or "portable". The first call limits the kernels to the one that RATOON_CPU names.
const std::string& instruction_set();

}  // namespace ratoon::cpu
