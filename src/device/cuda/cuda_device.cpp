#include "device/cuda/cuda_device.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/error.h"

namespace ratoon::cuda {

CudaDevice::CudaDevice(int index, DType dtype) : Device(dtype), index_(index) {
  select();
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties");
  hardware_ = properties.name;
  multiprocessors_ = properties.multiProcessorCount;
  capability_ = 10 * properties.major + properties.minor;
  shared_bytes_ = properties.sharedMemPerBlockOptin;
  hopper_ = capability_ == 90;
  // Kernels compiled for an older GPU would not wait.
  overlap_ = compiled_capability() >= 90;
  const char* variable = std::getenv("RATOON_GPU");
  if (const std::string_view limit = variable != nullptr ? variable : ""; !limit.empty()) {
    if (limit != "portable") fail(R"(RATOON_GPU must be portable, or not set, not "{}")", limit);
    keep_to_portable_kernels();
  }
  free_at_start_ = free_memory();
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
}

CudaDevice::~CudaDevice() { cudaStreamDestroy(stream_); }

void CudaDevice::keep_to_portable_kernels() {
  hopper_ = false;
  shared_bytes_ = 99 << 10;  // as on the smallest GPUs
}

void CudaDevice::select() const { check(cudaSetDevice(index_), "selecting the GPU"); }

Queue CudaDevice::queue(Stream stream) {
  select();
  return {static_cast<cudaStream_t>(stream), overlap_, &spoiler_};
}

Queue CudaDevice::product_queue() const {
  select();
  return {stream_, overlap_};
}

// Above a few rows, sixteen sizes to each doubling: padding is at most a sixteenth, and 100 graphs serve
// every pass.
int CudaDevice::padded_rows(int rows) const {
  const auto count = static_cast<unsigned>(rows);
  if (rows > 0 && rows < kFewProductRows) return static_cast<int>(std::bit_ceil(count));
  return round_up(rows, std::max(kFewProductRows, static_cast<int>(std::bit_floor(count)) / 16));
}

std::size_t CudaDevice::free_memory() const {
  select();
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measuring free memory");
  least_free_ = std::min(least_free_, free);
  return free;
}

std::size_t CudaDevice::peak_memory() const {
  free_memory();
  return free_at_start_ - least_free_;
}

Buffer CudaDevice::allocate(std::size_t bytes) {
  select();
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes),
        fmt::format("allocating {} MiB", ceil_div<std::size_t>(bytes, 1 << 20)).c_str());
  Buffer buffer(memory, cudaFree);
  check(cudaMemsetAsync(memory, 0, bytes, stream_), "clearing memory");
  // The memory may be used on another stream.
  check(cudaStreamSynchronize(stream_), "clearing memory");
  return buffer;
}

void CudaDevice::upload(const void* host, void* to, std::size_t bytes) {
  select();
  // Pageable memory has been read by the time this returns.
  check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, stream_), "copying to the GPU");
}

void CudaDevice::download(const void* from, void* host, std::size_t bytes) {
  select();
  check(cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, stream_), "waiting for results");
  check(cudaStreamSynchronize(stream_), "waiting for results");
}

void CudaDevice::copy(const void* from, void* to, std::size_t bytes) {
  select();
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_), "copying within the GPU");
}

const Buffer& CudaDevice::workspace() {
  if (!workspace_) workspace_ = allocate(workspace_bytes());
  return workspace_;
}

void CudaDevice::embed(const Matrix& table, Indices tokens, Tensor out) {
  copy_rows(tensor_of(table), tokens, out, {});
}

void CudaDevice::tune(int rows, const std::function<void()>& launches) {
  // Larger products fill the GPU many times over, so any tile serves them.
  if (capability_ != 90 || dtype() == DType::float32 || rows > 2048) return;
  tuning_ = true;
  const std::unique_ptr<bool, void (*)(bool*)> until_return(&tuning_, [](bool* flag) { *flag = false; });
  launches();
}

}  // namespace ratoon::cuda
