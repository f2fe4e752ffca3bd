#pragma once

#include <cstddef>
#include <optional>
#include <string>

// What this process may use, within the limits of its control groups. `root` is the folder that holds proc
// and sys.
namespace ratoon::cpu {

int usable_cores();
std::optional<int> core_limit(const std::string& root);
std::size_t available_memory(const std::string& root = "/");
std::size_t peak_resident_memory();

// "avx512" or "avx2", perhaps with "-vnni", or "portable". The first call limits the kernels to what
// RATOON_CPU names.
const std::string& instruction_set();
bool uses_vnni();

}  // namespace ratoon::cpu
