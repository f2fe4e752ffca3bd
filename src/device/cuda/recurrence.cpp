// The GPU's recurrent states: turns spans into a work list, and picks the kernels.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "device/cuda/cuda_device.h"
#include "device/cuda/delta_work.h"

namespace ratoon::cuda {
namespace {

bool has_chunks(const RecurrenceSpec& spec, DType type) {
  return type != DType::float32 && spec.key_dim == kChunkedHead && spec.value_dim == kChunkedHead &&
         spec.max_rows > Recurrence::kFewRows;
}

// The shapes of everything that is allocated.
struct Layout {
  Layout(const RecurrenceSpec& spec, DType type)
      : layers(spec.layers),
        matrices{nullptr, DType::float32, spec.layers * spec.states,
                 spec.value_heads * spec.value_dim * spec.key_dim},
        history{nullptr, type, matrices.rows * kHistory, spec.channels()},
        convolved{nullptr, type, spec.max_rows, spec.channels()},
        gates{nullptr, DType::float32, spec.max_rows, 2 * spec.value_heads},
        mixing{nullptr, type, has_chunks(spec, type) ? spec.value_heads * spec.max_rows : 0, 2 * kChunk},
        fading{nullptr, DType::float32, mixing.rows, 4},
        work_bytes(sizeof(DeltaHeader) +
                   spec.max_rows * (sizeof(ConvRow) + sizeof(RecurrentSpan) + sizeof(Chunk)) +
                   spec.states * (sizeof(HistoryStore) + sizeof(RecurrentSpan))) {}

  std::size_t state_bytes() const { return layers * (matrices.row_bytes() + kHistory * history.row_bytes()); }

  int layers;
  Tensor matrices, history, convolved, gates, mixing, fading;
  std::size_t work_bytes;
};

class CudaRecurrence final : public Recurrence {
 public:
  CudaRecurrence(std::shared_ptr<CudaDevice> device, const RecurrenceSpec& spec)
      : device_(std::move(device)), spec_(spec), plan_(spec), layout_(spec, device_->dtype()) {
    for (Tensor* tensor : {&layout_.matrices, &layout_.history, &layout_.convolved, &layout_.gates,
                           &layout_.mixing, &layout_.fading}) {
      if (tensor->bytes() > 0) tensor->data = memory_.emplace_back(device_->allocate(tensor->bytes())).get();
    }
    work_ = device_->allocate(layout_.work_bytes);
    staged_.resize(layout_.work_bytes);
    if (spec.parked == 0) return;
    // Pinned, so that a copy runs at the link's speed and the host does not wait for it.
    void* pinned = nullptr;
    const std::size_t bytes = spec.parked * layout_.state_bytes();
    check(cudaMallocHost(&pinned, bytes),
          fmt::format("pinning {} MiB of host memory, which --host-cache-mb sets", bytes >> 20).c_str());
    parked_ = Buffer(pinned, cudaFreeHost);
  }

  void plan(std::span<const RecurrentSpan> spans) override {
    device_->select();
    cudaStreamCaptureStatus capturing{};
    check(cudaStreamIsCapturing(static_cast<cudaStream_t>(device_->stream()), &capturing),
          "planning DeltaNet");
    // A replay would copy whatever the host's list held by then.
    if (capturing != cudaStreamCaptureStatusNone)
      throw InputError("plan cannot be captured in a graph; run can");
    plan_.assign(spans);

    std::byte* end = staged_.data() + sizeof(DeltaHeader);
    const auto append = [&](auto items) {
      end = std::ranges::copy(std::as_bytes(items), end).out;
      return static_cast<int>(items.size());
    };
    DeltaHeader header{};
    header.rows = append(plan_.rows());
    header.stores = append(plan_.stores());
    header.trunks = append(plan_.trunks());
    header.spans = header.trunks + append(plan_.leaves());
    for (const RecurrentSpan& span : spans) {
      for (int done = 0; done < span.count; done += kChunk) {
        const Chunk chunk{span.first + done, std::min(kChunk, span.count - done)};
        header.chunks += append(std::span(&chunk, 1));
      }
    }
    std::memcpy(staged_.data(), &header, sizeof(header));
    device_->upload(staged_.data(), work_.get(), end - staged_.data());
  }

  void run(int layer, const DeltaWeights& weights, Tensor mixed, Tensor a, Tensor b, Tensor out) override {
    const int first_state = layer * spec_.states;
    const DeltaCall call{
        .spec = spec_,
        .work = static_cast<const DeltaHeader*>(work_.get()),
        .weights = weights,
        .mixed = mixed,
        .a = a,
        .b = b,
        .out = out,
        .matrices = layout_.matrices.slice_rows(first_state, spec_.states),
        .history = layout_.history.slice_rows(first_state * kHistory, spec_.states * kHistory),
        .convolved = layout_.convolved,
        .gates = layout_.gates,
        .mixing = layout_.mixing,
        .fading = layout_.fading,
        .multiprocessors = device_->multiprocessors()};
    const Queue queue = device_->queue();
    convolve(queue, call);
    if (mixed.rows <= kFewRows) {
      advance_by_rows(queue, call, DeltaPhase::both);
      return;
    }
    // An attempt changes states only in its last launch, so the fallback takes over from a whole phase.
    for (const DeltaPhase phase : {DeltaPhase::trunks, DeltaPhase::leaves}) {
      const auto chunked = [&] {
        if (phase == DeltaPhase::trunks) solve_chunks(queue, call);
        advance_by_chunks(queue, call, phase);
      };
      if (!has_chunks(spec_, mixed.type) || !device_->attempt("delta_chunked", chunked)) {
        advance_by_rows(queue, call, phase);
      }
    }
  }

  void copy(int from, int to) override {
    device_->select();
    std::size_t offset = 0;
    for (const auto& [part, rows] : {std::pair(layout_.matrices, 1), std::pair(layout_.history, kHistory)}) {
      const std::size_t width = rows * part.row_bytes();
      // Where a state's first layer lies, and how far apart its layers are.
      const auto place = [&, first = static_cast<std::byte*>(part.data)](int state) {
        if (state <= spec_.states) return std::pair(first + (state - 1) * width, spec_.states * width);
        return std::pair(static_cast<std::byte*>(parked_.get()) +
                             (state - spec_.states - 1) * layout_.state_bytes() + offset,
                         width);
      };
      check(cudaMemcpy2DAsync(place(to).first, place(to).second, place(from).first, place(from).second, width,
                              spec_.layers, cudaMemcpyDefault, static_cast<cudaStream_t>(device_->stream())),
            "moving a recurrent state");
      offset += spec_.layers * width;
    }
  }

 private:
  std::shared_ptr<CudaDevice> device_;
  RecurrenceSpec spec_;
  RecurrencePlan plan_;
  Layout layout_;
  std::vector<Buffer> memory_;
  Buffer work_, parked_;
  std::vector<std::byte> staged_;
};

}  // namespace

RecurrenceBytes CudaDevice::recurrence_bytes(const RecurrenceSpec& spec) const {
  check_recurrence(spec);
  const Layout layout(spec, dtype());
  return {layout.state_bytes(), layout.convolved.bytes() + layout.gates.bytes() + layout.mixing.bytes() +
                                    layout.fading.bytes() + layout.work_bytes};
}

std::unique_ptr<Recurrence> CudaDevice::make_recurrence(const RecurrenceSpec& spec) {
  return std::make_unique<CudaRecurrence>(std::static_pointer_cast<CudaDevice>(shared_from_this()), spec);
}

}  // namespace ratoon::cuda
