#include <utility>

#include "core/error.h"
#include "device/cuda/cuda_device.h"

namespace ratoon::cuda {
namespace {

// The driver does not say what a graph holds, and takes that memory in large blocks. This is a little above
// the average that many graphs show together.
constexpr std::size_t kBytesPerNode = 8 << 10;

class CudaGraph final : public Graph {
 public:
  CudaGraph(CudaDevice& device, cudaGraph_t recording) : device_(device) {
    check(cudaGraphGetNodes(recording, nullptr, &nodes_), "reading a graph");
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiate(&graph, recording, 0), "building a graph");
    graph_.reset(graph);
    // Now, or the first replay would pay for it.
    check(cudaGraphUpload(graph, static_cast<cudaStream_t>(device.stream())), "uploading a graph");
  }

  void replay() override {
    check(cudaGraphLaunch(graph_.get(), device_.queue().stream), "replaying a graph");
  }
  std::size_t bytes() const override { return nodes_ * kBytesPerNode; }

 private:
  CudaDevice& device_;
  std::size_t nodes_ = 0;
  std::unique_ptr<CUgraphExec_st, cudaError_t (*)(cudaGraphExec_t)> graph_{nullptr, cudaGraphExecDestroy};
};

}  // namespace

std::unique_ptr<Graph> CudaDevice::capture(const std::function<void()>& launches) {
  select();
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "starting a capture");
  std::exception_ptr error;
  // Waiting on a stream really spoils its capture.
  if (std::exchange(spoiler_.add_next, false)) cudaStreamSynchronize(stream_);
  try {
    launches();
  } catch (...) {
    error = std::current_exception();
  }
  cudaGraph_t recording = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream_, &recording);
  const std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)> owner(recording, cudaGraphDestroy);
  try {
    if (error) std::rethrow_exception(error);
    check(ended, "ending a capture");
    return std::make_unique<CudaGraph>(*this, recording);
  } catch (const DeviceError& failure) {
    // Nothing ran, so if the device is still sound it can go on without graphs.
    cudaGetLastError();
    check(cudaStreamSynchronize(stream_), "capturing a graph");
    throw LaunchError(failure.what());
  }
}

}  // namespace ratoon::cuda
