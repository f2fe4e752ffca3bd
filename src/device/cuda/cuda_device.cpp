#include "device/cuda/cuda_device.h"

#include <algorithm>
#include <bit>

#include "core/error.h"

namespace ratoon::cuda {

CudaDevice::CudaDevice(int index, DType dtype) : Device(dtype), index_(index) {
  select();
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties");
  hardware_ = properties.name;
  multiprocessors_ = properties.multiProcessorCount;
  hopper_ = properties.major == 9;
  // Kernels compiled for an older GPU would not wait.
  overlap_ = compiled_capability() >= 90;
  free_at_start_ = free_memory();
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
}

CudaDevice::~CudaDevice() { cudaStreamDestroy(stream_); }

void CudaDevice::select() const { check(cudaSetDevice(index_), "selecting the GPU"); }

Queue CudaDevice::queue(Stream stream) {
  select();
  return {static_cast<cudaStream_t>(stream), overlap_, &spoiler_};
}

// Sixteen sizes to each doubling: padding is at most a sixteenth, and 96 graphs serve every pass.
int CudaDevice::padded_rows(int rows) const {
  return round_up(rows, std::max(16, static_cast<int>(std::bit_floor(static_cast<unsigned>(rows))) / 16));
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

const Buffer& CudaDevice::workspace() {
  if (!workspace_) workspace_ = allocate(workspace_bytes());
  return workspace_;
}

std::size_t CudaDevice::matrix_bytes(int outputs, int inputs, const WeightFormat& /*format*/) const {
  // Kernels move 8 elements at a time, and every width of a model is some matrix's inputs.
  if (inputs % 8 != 0) fail("on a GPU a model's widths must be multiples of 8, not {}; use the CPU", inputs);
  return Tensor{nullptr, dtype(), outputs, inputs}.bytes();
}

Matrix CudaDevice::allocate_matrix(int outputs, int inputs, const WeightFormat& format) {
  return {allocate(matrix_bytes(outputs, inputs, format)), {.type = dtype()}, outputs, inputs};
}

void CudaDevice::fill_matrix(const HostMatrix& host, int first_output, const Matrix& matrix) {
  // Through the workspace, because the GPU converts types far faster than the host.
  const int step = static_cast<int>(workspace_bytes() / host.values.row_bytes());
  if (step == 0) fail("a matrix with {} inputs is too wide for a GPU", host.cols);
  for (int row = 0; row < host.rows; row += step) {
    const Tensor staged{workspace().get(), host.values.type, std::min(step, host.rows - row), host.cols};
    upload(host.values.at(row), staged.data, staged.bytes());
    copy_rows(staged, {}, tensor_of(matrix).slice_rows(first_output + row, staged.rows), {});
  }
}

void CudaDevice::embed(const Matrix& table, Indices tokens, Tensor out) {
  copy_rows(tensor_of(table), tokens, out, {});
}

void CudaDevice::linear(Operand x, const Matrix& w, Tensor out) {
  if (dtype() == DType::float32) return linear_in_float(x, w, out);
  select();
  if (!blas_) blas_.emplace(workspace());
  blas_->linear(x, w, out, stream_, tuning_);
}

void CudaDevice::tune(int rows, const std::function<void()>& launches) {
  // Larger products fill the GPU many times over, so any tile serves them.
  if (!hopper_ || dtype() == DType::float32 || rows > 2048) return;
  tuning_ = true;
  const std::unique_ptr<bool, void (*)(bool*)> until_return(&tuning_, [](bool* flag) { *flag = false; });
  launches();
}

}  // namespace ratoon::cuda
