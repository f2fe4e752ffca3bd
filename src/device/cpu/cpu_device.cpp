#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "core/error.h"
#include "device/cpu/machine.h"
#include "device/cpu/open.h"

namespace ratoon::cpu {

CpuDevice::CpuDevice(DType dtype, int threads)
    : Device(dtype), pool_(threads > 0 ? threads : usable_cores()) {
  instruction_set();
  workspace_ = allocate(pool_.size() * kWorkspaceBytes);
  shared_ = allocate(kSharedBytes);
}

std::string CpuDevice::hardware() const {
  return fmt::format("{}, {} thread{}", instruction_set(), pool_.size(), pool_.size() == 1 ? "" : "s");
}

std::size_t CpuDevice::free_memory() const { return available_memory(); }

std::size_t CpuDevice::peak_memory() const { return peak_resident_memory(); }

std::size_t CpuDevice::workspace_bytes() const {
  return pool_.size() * kWorkspaceBytes + kSharedBytes + WeightArena::kHugePage;
}

Buffer CpuDevice::allocate(std::size_t bytes) {
  if (bytes < kWorkspaceBytes) {
    static constexpr std::align_val_t kAlignment{64};
    return {std::memset(operator new(bytes, kAlignment), 0, bytes),
            [](void* memory) { operator delete(memory, kAlignment); }};
  }
  return map_pages(bytes);  // so a long context's cache is free for short requests
}

void CpuDevice::upload(const void* host, void* to, std::size_t bytes) {
  if (bytes > 0) std::memcpy(to, host, bytes);
}

void CpuDevice::download(const void* from, void* host, std::size_t bytes) { upload(from, host, bytes); }

void CpuDevice::for_tasks(int count, const std::function<void(int, void*)>& task) {
  auto* workspace = static_cast<std::byte*>(workspace_.get());
  pool_.run(count, [&](int i, int thread) { task(i, workspace + thread * kWorkspaceBytes); });
}

void CpuDevice::for_rows(int rows, int cols, const std::function<void(int)>& task) {
  const int step = ceil_div(1 << 14, cols);  // elements that are worth waking a thread for
  pool_.run(ceil_div(rows, step), [&](int i, int /*thread*/) {
    for (int row = i * step; row < std::min(rows, (i + 1) * step); ++row) task(row);
  });
}

std::shared_ptr<Device> open(DType dtype, int threads) { return std::make_shared<CpuDevice>(dtype, threads); }

std::string describe() {
  const CpuDevice device(DType::float32, 0);
  return fmt::format("cpu: {}, {:.1f} GiB free; products on packed panels, {} attention", device.hardware(),
                     device.free_memory() / 0x1p30, device.attention_kernel());
}

}  // namespace ratoon::cpu
