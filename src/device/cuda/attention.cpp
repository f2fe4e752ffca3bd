// The GPU's attention backend: holds each site's work list and scratch, and picks the kernels.
#include "device/cuda/attention_plan.h"
#include "device/cuda/cuda_device.h"
#include "device/kv_format.h"
#include "device/kv_split.h"

namespace ratoon::cuda {
namespace {

struct SiteMemory {
  Buffer work;
  Buffer partials;
  int partial_rows = 0;
};

class CudaAttention final : public AttentionBackend {
 public:
  CudaAttention(std::shared_ptr<CudaDevice> device, const AttentionSpec& spec, const CallerSlots& given)
      : AttentionBackend(spec), device_(std::move(device)), slots_(*device_, spec, given) {
    for (const std::string& name : spec.sites()) {
      const SiteSpec& site = spec.site(name);
      SiteMemory& memory = memory_[name];
      memory.partial_rows = partial_rows(site, device_->dtype());
      memory.work = device_->allocate(most_work_list_bytes(site, memory.partial_rows));
      if (memory.partial_rows > 0) memory.partials = device_->allocate(partial_bytes(site, device_->dtype()));
    }
  }

  bool replayable() const override { return true; }

 private:
  SlotPtrs slots(std::string_view site, int layer) const override { return slots_.at(site, layer); }

  void* attend(std::string_view site, int layer, int q_seq, int kv_seq, int state_nk,
               Stream stream) override {
    return launch(site, layer, Mask::of(spec().site(site), q_seq, kv_seq, state_nk), {}, stream);
  }

  void plan_spans(std::string_view site, std::span<const AttentionSpan> spans, Stream stream) override {
    const SiteMemory& memory = memory_.find(site)->second;
    const std::vector<std::byte> bytes =
        work_list(spec().site(site), spans, memory.partial_rows, device_->multiprocessors());
    device_->select();
    cudaStreamCaptureStatus capturing{};
    check(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &capturing), "planning attention");
    // A replay would copy from host memory that is gone.
    if (capturing != cudaStreamCaptureStatusNone)
      throw InputError("plan cannot be captured in a graph; run can");
    check(cudaMemcpyAsync(memory.work.get(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice,
                          static_cast<cudaStream_t>(stream)),
          "planning attention");
  }

  void* attend_spans(std::string_view site, int layer, std::span<const AttentionSpan> /*spans*/,
                     Stream stream) override {
    return launch(site, layer, Mask::of(spec().site(site)), memory_.find(site)->second, stream);
  }

  // Without a work list in `memory`, `mask` gives the lengths.
  void* launch(std::string_view name, int layer, Mask mask, const SiteMemory& memory, Stream stream) {
    const SiteSpec& site = spec().site(name);
    AttentionCall call{.slots = slot_tensors(site, slots_.at(name, layer), device_->dtype()),
                       .format = kv_layout(site).format,
                       .kv_heads = site.num_kv_heads,
                       .group = site.num_q_heads / site.num_kv_heads,
                       .head_dim = site.head_dim,
                       .scale = *site.scale,
                       .mask = mask,
                       .work = static_cast<const WorkHeader*>(memory.work.get()),
                       .batch = site.batch_axis,
                       .height = height_for_lengths(site, mask.queries, device_->multiprocessors()),
                       .multiprocessors = device_->multiprocessors()};
    if (memory.partials) {
      call.hand *= kBlocksPerMultiprocessor;
      call.partial_sums = static_cast<float*>(memory.partials.get());
      call.partial_weights = reinterpret_cast<PartialWeight*>(
          call.partial_sums +
          std::int64_t{memory.partial_rows} * site.num_q_heads * partial_width(site.head_dim));
    }
    const Queue queue = device_->queue(stream);
    if (call.format == KvFormat::tq4) {
      rotate_queries(queue, call);
      call.slots.q = call.slots.o;
    }
    const auto fast = [&] {
      if (call.format != KvFormat::plain) return attend_to_codes(queue, call);
      (device_->uses_hopper() ? hopper::attend_with_tensor_cores : attend_with_tensor_cores)(queue, call);
    };
    if (!device_->tensor_core_attention() || !device_->attempt("attention", fast)) {
      attend_plainly(queue, call);
    } else if (memory.partials) {
      merge_pieces(queue, call);
    }
    if (call.format == KvFormat::tq4) unrotate_outputs(queue, call);
    return call.slots.o.data;
  }

  std::shared_ptr<CudaDevice> device_;
  Slots slots_;
  std::map<std::string, SiteMemory, std::less<>> memory_;
};

}  // namespace

std::unique_ptr<AttentionBackend> CudaDevice::make_attention(const AttentionSpec& spec,
                                                             const CallerSlots& slots) {
  return std::make_unique<CudaAttention>(std::static_pointer_cast<CudaDevice>(shared_from_this()), spec,
                                         slots);
}

}  // namespace ratoon::cuda
