// The CPU's recurrent states, and how a pass over them is shared among threads.
#include <cstring>

#include "device/cpu/cpu_device.h"
#include "device/cpu/delta.h"

namespace ratoon::cpu {
namespace {

int panels_per_head(const RecurrenceSpec& spec) { return ceil_div(spec.value_dim, kDeltaPanel); }

// The floats of one layer of one state.
int matrix_cols(const RecurrenceSpec& spec) {
  return spec.value_heads * panels_per_head(spec) * spec.key_dim * kDeltaPanel;
}

class CpuRecurrence final : public Recurrence {
 public:
  CpuRecurrence(std::shared_ptr<CpuDevice> device, const RecurrenceSpec& spec)
      : device_(std::move(device)),
        spec_(spec),
        plan_(spec),
        matrices_(device_->allocate_tensor(DType::float32, spec.layers * held(), matrix_cols(spec))),
        history_(device_->allocate_tensor(device_->dtype(), matrices_.rows * kHistory, spec.channels())),
        prepared_(device_->allocate_tensor(DType::float32, spec.max_rows, prepared_cols(spec))) {}

  void plan(std::span<const RecurrentSpan> spans) override { plan_.assign(spans); }

  void run(int layer, const DeltaWeights& weights, Tensor mixed, Tensor a, Tensor b, Tensor out) override {
    const Tensor history = history_of(layer);
    const auto input = [&](int row) -> const void* {
      return row == Predecessors::kNoInput ? nullptr : row < 0 ? history.at(~row) : mixed.at(row);
    };
    device_->for_tasks(static_cast<int>(plan_.rows().size()), [&](int i, void* /*workspace*/) {
      const auto& [row, before] = plan_.rows()[i];
      const DeltaRow inputs{mixed.type,
                            {input(before.rows[0]), input(before.rows[1]), input(before.rows[2]), input(row)},
                            a.at(row),
                            b.at(row)};
      prepare_row(spec_, weights, inputs, static_cast<float*>(prepared_.at(row)));
    });
    // Within a state an input only moves to an earlier row, so each is read before it is replaced.
    for (const HistoryStore& store : plan_.stores()) {
      for (int i = 0; i < kHistory; ++i) {
        copy_or_clear(input(store.inputs.rows[i]), history.at(store.first + i), history.row_bytes());
      }
    }

    const int panels = spec_.value_heads * panels_per_head(spec_);
    device_->for_tasks(plan_.trunks().empty() ? 0 : panels, [&](int panel, void* /*workspace*/) {
      for (const RecurrentSpan& span : plan_.trunks()) {
        advance(layer, span, panel, panel_of(layer, span.to, panel), out);
      }
    });
    // Panel by panel, so that neighbouring tasks find their parent's in cache.
    const int leaves = static_cast<int>(plan_.leaves().size());
    device_->for_tasks(leaves * panels, [&](int i, void* workspace) {
      advance(layer, plan_.leaves()[i % leaves], i / leaves, static_cast<float*>(workspace), out);
    });
  }

  void copy(int from, int to) override {
    for (int layer = 0; layer < spec_.layers; ++layer) {
      copy_or_clear(panel_of(layer, from, 0), panel_of(layer, to, 0), matrices_.row_bytes());
      const Tensor history = history_of(layer);
      copy_or_clear(history.at((from - 1) * kHistory), history.at((to - 1) * kHistory),
                    kHistory * history.row_bytes());
    }
  }

 private:
  int held() const { return spec_.states + spec_.parked; }
  Tensor history_of(int layer) const {
    return history_.slice_rows(layer * held() * kHistory, held() * kHistory);
  }

  static void copy_or_clear(const void* from, void* to, std::size_t bytes) {
    if (from == nullptr) {
      std::memset(to, 0, bytes);
    } else if (from != to) {
      std::memcpy(to, from, bytes);
    }
  }

  float* panel_of(int layer, int state, int panel) const {
    if (state == 0) return nullptr;
    return static_cast<float*>(
        matrices_.at((state - 1) * spec_.layers + layer, panel * spec_.key_dim * kDeltaPanel));
  }

  void advance(int layer, const RecurrentSpan& span, int panel, float* to, Tensor out) const {
    copy_or_clear(panel_of(layer, span.from, panel), to, sizeof(float) * spec_.key_dim * kDeltaPanel);
    advance_panel(spec_, panel / panels_per_head(spec_), panel % panels_per_head(spec_) * kDeltaPanel,
                  prepared_.slice_rows(span.first, span.count), to, out.slice_rows(span.first, span.count));
  }

  std::shared_ptr<CpuDevice> device_;
  RecurrenceSpec spec_;
  RecurrencePlan plan_;
  OwnedTensor matrices_, history_, prepared_;
};

}  // namespace

RecurrenceBytes CpuDevice::recurrence_bytes(const RecurrenceSpec& spec) const {
  check_recurrence(spec);
  return {spec.layers * (sizeof(float) * matrix_cols(spec) + size_of(dtype()) * kHistory * spec.channels()),
          sizeof(float) * spec.max_rows * prepared_cols(spec)};
}

std::unique_ptr<Recurrence> CpuDevice::make_recurrence(const RecurrenceSpec& spec) {
  return std::make_unique<CpuRecurrence>(std::static_pointer_cast<CpuDevice>(shared_from_this()), spec);
}

}  // namespace ratoon::cpu
