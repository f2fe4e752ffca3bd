#include <algorithm>

#include "device/cpu/attention_tile.h"
#include "device/cpu/cpu_device.h"

namespace ratoon::cpu {
namespace {

class CpuAttention final : public AttentionBackend {
 public:
  CpuAttention(std::shared_ptr<CpuDevice> device, const AttentionSpec& spec, const CallerSlots& given)
      : AttentionBackend(spec), device_(std::move(device)), slots_(*device_, spec, given) {}

 private:
  SlotPtrs slots(std::string_view site, int layer) const override { return slots_.at(site, layer); }

  void* attend(std::string_view site, int layer, int q_seq, int kv_seq, int state_nk,
               Stream /*stream*/) override {
    const SiteSpec& shape = spec().site(site);
    std::vector<AttentionSpan> spans(shape.batch_axis);
    for (int i = 0; i < shape.batch_axis; ++i) {
      spans[i] = {{i * shape.max_q_seq, q_seq}, {{i * *shape.max_kv_seq, kv_seq}}};
    }
    return attend_all(site, layer, spans, state_nk);
  }

  void* attend_spans(std::string_view site, int layer, std::span<const AttentionSpan> spans,
                     Stream /*stream*/) override {
    return attend_all(site, layer, spans, Mask::kOpen);
  }

  void* attend_all(std::string_view name, int layer, std::span<const AttentionSpan> spans, int state_keys) {
    const SiteSpec& site = spec().site(name);
    const int group = site.num_q_heads / site.num_kv_heads;
    tiles_.clear();
    // Head by head, so that neighbouring tiles find the same keys in cache.
    for (int head = 0; head < site.num_kv_heads; ++head) {
      for (const AttentionSpan& span : spans) {
        int keys = 0;
        for (const RowRun run : span.keys) keys += run.count;
        const Mask mask = Mask::of(site, span.queries.count, keys, state_keys);
        const int queries = span.queries.count * group;
        const int height = attention_tile_height(span.short_tile);
        for (int first = 0; first < queries; first += height) {
          const int count = std::min(height, queries - first);
          tiles_.push_back({span.queries.first, span.keys, mask, head, first, count,
                            mask.begin(first / group), mask.end((first + count - 1) / group)});
        }
      }
    }
    const SlotTensors tensors = slot_tensors(site, slots_.at(name, layer), device_->dtype());
    if (!attend_in_splits(site, tensors)) {
      device_->for_tasks(static_cast<int>(tiles_.size()),
                         [&](int i, void* workspace) { attend_tile(site, tensors, tiles_[i], workspace); });
    }
    return tensors.o.data;
  }

  // Makes a task of each split, if the tiles are too few to keep the threads busy.
  bool attend_in_splits(const SiteSpec& site, const SlotTensors& tensors) {
    const int tiles = static_cast<int>(tiles_.size());
    if (device_->threads() == 1 || tiles >= 4 * device_->threads()) return false;
    splits_.clear();
    first_results_.clear();
    std::size_t used = 0;
    for (const AttentionTile& tile : tiles_) {
      first_results_.push_back(used);
      for (int position = tile.begin; position < tile.end; position = split_end(position), used += tile.count)
        splits_.push_back({&tile, position, used});
    }
    if (std::ssize(splits_) <= tiles || used * sizeof(PartialResult) > CpuDevice::kSharedBytes) return false;
    auto* results = static_cast<PartialResult*>(device_->shared());
    device_->for_tasks(static_cast<int>(splits_.size()), [&](int i, void* workspace) {
      const Split& split = splits_[i];
      attend_split(site, tensors, *split.tile, split.position, results + split.first_result, workspace);
    });
    device_->for_tasks(tiles, [&](int i, void* /*workspace*/) {
      merge_splits(site, tensors, tiles_[i], results + first_results_[i]);
    });
    return true;
  }

  struct Split {
    const AttentionTile* tile;
    int position;
    std::size_t first_result;
  };

  std::shared_ptr<CpuDevice> device_;
  Slots slots_;
  std::vector<AttentionTile> tiles_;
  std::vector<Split> splits_;
  std::vector<std::size_t> first_results_;  // of each tile
};

}  // namespace

std::unique_ptr<AttentionBackend> CpuDevice::make_attention(const AttentionSpec& spec,
                                                            const CallerSlots& slots) {
  return std::make_unique<CpuAttention>(std::static_pointer_cast<CpuDevice>(shared_from_this()), spec, slots);
}

}  // namespace ratoon::cpu
