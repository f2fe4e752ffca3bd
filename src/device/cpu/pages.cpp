#include "device/cpu/pages.h"

#include <sys/mman.h>

#include "core/error.h"

namespace ratoon::cpu {
namespace {

Buffer map_huge_pages(std::size_t bytes) {
  Buffer pages = map_pages(bytes);
  madvise(pages.get(), bytes, MADV_HUGEPAGE);  // a refusal costs only speed
  return pages;
}

}  // namespace

Buffer map_pages(std::size_t bytes) {
  void* mapped =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) fail<DeviceError>("cpu: out of memory when allocating {} MiB", bytes >> 20);
  return {mapped, [bytes](void* memory) { munmap(memory, bytes); }};
}

Buffer WeightArena::allocate(std::size_t bytes) {
  constexpr std::size_t kChunk = 64 * kHugePage;
  if (bytes >= 8 * kHugePage) return map_huge_pages(bytes);
  Buffer chunk = chunk_.lock();
  if (!chunk || used_ + bytes > kChunk) {
    chunk_ = chunk = map_huge_pages(kChunk);
    used_ = 0;
  }
  void* start = static_cast<std::byte*>(chunk.get()) + used_;
  used_ += round_up<std::size_t>(bytes, 64);
  return {chunk, start};
}

}  // namespace ratoon::cpu
