#include "policy/flow_runner.h"

#include <climits>

#include "core/error.h"
#include "core/interrupt.h"
#include "device/slots.h"
#include "engine/engine.h"

namespace ratoon {
namespace {

class FlowRunner final : public PolicyModel {
 public:
  FlowRunner(const MakeFlowModel& make, const Weights& weights, const EngineOptions& options)
      : device_(open_checked(options, DType::bfloat16)), ops_(*device_, options.fused_kernels) {
    const bool has_graphs = options.cuda_graphs && device_->has_graphs();
    Loader rehearsal(*device_, weights, quantising_of(options), Loader::Mode::rehearse);
    plan_memory(*make(rehearsal), rehearsal, has_graphs);

    Loader loader(*device_, weights, quantising_of(options), Loader::Mode::load);
    model_ = make(loader);
    attention_ = attention_for(*device_, model_->attention_spec(), options);
    if (has_graphs) {
      graphs_.emplace(*device_, INT_MAX, SIZE_MAX);
      require_replayable(*device_, *attention_);
    }
    if (options.warm_up && device_->is_gpu()) warm_up();

    status_.device = device_->name();
    status_.hardware = device_->hardware();
    status_.dtype = device_->dtype();
    status_.quantised = loader.quantised();
    status_.attention = options.attention ? "custom" : device_->attention_kernel();
    status_.fused_kernels = ops_.fused_kernels();
  }

  Device& device() override { return *device_; }

  EngineStatus status() const override {
    EngineStatus now = status_;
    now.cuda_graphs = graphs_ && graphs_->enabled();
    if (graphs_) now.graphs = graphs_->stats();
    now.fallbacks = device_->fallbacks();
    return now;
  }

  std::vector<float> infer(const PolicyInput& input, const FlowPath& path, PolicyTrace* trace) override {
    Runtime run = runtime();
    launch(run, model_->prepare(run, input, path));
    std::vector<float> chunk = device_->fetch_floats(model_->chunk());
    if (trace == nullptr) return chunk;
    for (const auto& [name, parts] : model_->stages(run)) {
      for (const Tensor& part : parts)
        std::ranges::copy(device_->fetch_floats(part), std::back_inserter(trace->stages[name]));
    }
    return chunk;
  }

 private:
  void plan_memory(const FlowModel& model, const Loader& rehearsal, bool has_graphs) {
    // A layer has at most some 16 launches, and the driver keeps 8 KiB for each.
    const std::size_t graph = (std::size_t{16} << 13) * model.layers_run();
    std::size_t scratch = rehearsal.scratch_bytes() + device_->workspace_bytes();
    if (has_graphs) model.for_each_shape(*device_, [&](const auto&...) { scratch += graph; });
    const SlotBytes slots = slot_bytes(model.attention_spec(), device_->dtype(), device_->is_gpu());
    const MemoryPlan& memory = status_.memory = {rehearsal.weight_bytes(), slots.kv, scratch + slots.queries};
    const std::size_t free = device_->free_memory();
    if (memory.total() <= free) return;
    fail<DeviceError>(
        "{}: the policy needs {} MiB, of which {} are weights, but {} are free; quantised weights take less",
        device_->name(), memory.total() >> 20, memory.weights >> 20, free >> 20);
  }

  // Captures every graph, so that no frame waits for one.
  void warm_up() {
    Runtime run = runtime();
    model_->for_each_shape(*device_, [&](const PolicyInput& input, const FlowPath& path, int rows) {
      check_interrupt();
      const int key = model_->prepare(run, input, path);
      device_->tune(rows, [&] { model_->infer(run); });
      launch(run, key);
    });
    device_->fetch_floats(model_->chunk());
  }

  Runtime runtime() { return {*device_, ops_, *attention_, nullptr}; }

  void launch(Runtime& run, int key) {
    const auto launches = [&] { model_->infer(run); };
    graphs_ ? graphs_->run(key, launches) : launches();
  }

  std::shared_ptr<Device> device_;
  Ops ops_;
  std::unique_ptr<FlowModel> model_;
  std::unique_ptr<AttentionBackend> attention_;
  std::optional<GraphCache> graphs_;
  EngineStatus status_;
};

}  // namespace

std::unique_ptr<PolicyModel> load_flow_model(const MakeFlowModel& make, const Weights& weights,
                                             const EngineOptions& options) {
  return std::make_unique<FlowRunner>(make, weights, options);
}

}  // namespace ratoon
