// The GPU's attention backend: turns spans into a work list, and picks the kernel.
#include <algorithm>
#include <iterator>

#include "device/cuda/attention_work.h"
#include "device/cuda/cuda_device.h"

namespace ratoon::cuda {
namespace {

std::size_t work_list_bytes(std::size_t tiles, std::size_t runs) {
  return sizeof(WorkHeader) + tiles * sizeof(QueryTile) + runs * sizeof(KeyRun);
}

// No spans have more tiles than those of one token each.
std::size_t most_tiles(const SiteSpec& site) {
  return static_cast<std::size_t>(site.batch_axis) * site.max_q_seq *
         ceil_div(site.num_q_heads / site.num_kv_heads, tile_height(site.head_dim, true));
}

std::vector<std::byte> work_list(const SiteSpec& site, std::span<const AttentionSpan> spans) {
  const int group = site.num_q_heads / site.num_kv_heads;
  std::vector<QueryTile> tiles;
  std::vector<KeyRun> runs;
  for (const AttentionSpan& span : spans) {
    const int first_run = static_cast<int>(runs.size());
    int keys = 0;
    for (const RowRun run : span.keys) {
      runs.push_back({keys + run.count, run.first - keys});
      keys += run.count;
    }
    const int height = tile_height(site.head_dim, span.short_tile);
    for (int first = 0; first < span.queries.count * group; first += height) {
      tiles.push_back({span.queries.first, span.queries.count, keys, first, height, first_run});
    }
  }
  std::ranges::sort(tiles, std::greater(), [&, open = Mask::of(site)](const QueryTile& tile) {
    const Mask mask{open.left, open.right, tile.tokens, tile.keys};
    return std::int64_t{tile.height} *
           (mask.end((tile.first + tile.height) / group) - mask.begin(tile.first / group));
  });

  const WorkHeader header{static_cast<int>(tiles.size())};
  for (QueryTile& tile : tiles)
    tile.first_run += static_cast<int>(work_list_bytes(tiles.size(), 0) / sizeof(KeyRun));
  std::vector<std::byte> bytes;
  const auto append = [&](auto items) { std::ranges::copy(std::as_bytes(items), std::back_inserter(bytes)); };
  append(std::span(&header, 1));
  append(std::span(tiles));
  append(std::span(runs));
  return bytes;
}

class CudaAttention final : public AttentionBackend {
 public:
  CudaAttention(std::shared_ptr<CudaDevice> device, const AttentionSpec& spec, const CallerSlots& given)
      : AttentionBackend(spec), device_(std::move(device)), slots_(*device_, spec, given) {
    for (const std::string& name : spec.sites()) {
      const SiteSpec& site = spec.site(name);
      work_[name] = device_->allocate(work_list_bytes(most_tiles(site), site.max_key_runs()));
    }
  }

  bool replayable() const override { return true; }

 private:
  SlotPtrs slots(std::string_view site, int layer) const override { return slots_.at(site, layer); }

  void* attend(std::string_view site, int layer, int q_seq, int kv_seq, int state_nk,
               Stream stream) override {
    return launch(site, layer, Mask::of(spec().site(site), q_seq, kv_seq, state_nk), nullptr, stream);
  }

  void plan_spans(std::string_view site, std::span<const AttentionSpan> spans, Stream stream) override {
    const std::vector<std::byte> bytes = work_list(spec().site(site), spans);
    device_->select();
    cudaStreamCaptureStatus capturing{};
    check(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &capturing), "planning attention");
    // A replay would copy from host memory that is gone.
    if (capturing != cudaStreamCaptureStatusNone)
      throw InputError("plan cannot be captured in a graph; run can");
    check(cudaMemcpyAsync(work_.find(site)->second.get(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice,
                          static_cast<cudaStream_t>(stream)),
          "planning attention");
  }

  void* attend_spans(std::string_view site, int layer, std::span<const AttentionSpan> /*spans*/,
                     Stream stream) override {
    return launch(site, layer, Mask::of(spec().site(site)), work_.find(site)->second.get(), stream);
  }

  void* launch(std::string_view name, int layer, Mask mask, const void* work, Stream stream) {
    const SiteSpec& site = spec().site(name);
    const AttentionCall call{.slots = slot_tensors(site, slots_.at(name, layer), device_->dtype()),
                             .kv_heads = site.num_kv_heads,
                             .group = site.num_q_heads / site.num_kv_heads,
                             .head_dim = site.head_dim,
                             .scale = *site.scale,
                             .mask = mask,
                             .work = static_cast<const WorkHeader*>(work),
                             .batch = site.batch_axis,
                             .multiprocessors = device_->multiprocessors()};
    const auto fast = [&] { attend_with_tensor_cores(device_->queue(stream), call); };
    if (!device_->tensor_core_attention() || !device_->attempt("attention", fast)) {
      attend_plainly(device_->queue(stream), call);
    }
    return call.slots.o.data;
  }

  std::shared_ptr<CudaDevice> device_;
  Slots slots_;
  std::map<std::string, Buffer, std::less<>> work_;
};

}  // namespace

std::unique_ptr<AttentionBackend> CudaDevice::make_attention(const AttentionSpec& spec,
                                                             const CallerSlots& slots) {
  return std::make_unique<CudaAttention>(std::static_pointer_cast<CudaDevice>(shared_from_this()), spec,
                                         slots);
}

}  // namespace ratoon::cuda
