#include "policy/policy_runner.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "core/convert.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "core/stopwatch.h"
#include "device/slots.h"
#include "engine/engine.h"
#include "policy/guidance.h"

namespace ratoon {
namespace {

std::shared_ptr<Device> open_for_policy(const EngineOptions& options) {
  check_policy_engine(options);
  std::shared_ptr<Device> device =
      open_device(options.device, options.dtype, options.threads, DType::bfloat16);
  if (options.portable_kernels) device->keep_to_portable_kernels();
  return device;
}

std::vector<float> fetch_floats(Device& device, const Tensor& tensor) {
  std::vector<std::byte> stored(tensor.bytes());
  device.download(tensor.data, stored.data(), stored.size());
  std::vector<float> values(stored.size() / size_of(tensor.type));
  convert(stored.data(), tensor.type, values.data(), DType::float32, values.size());
  return values;
}

}  // namespace

void check_policy_engine(const EngineOptions& options) {
  check_options(options);
  if (options.kv_cache != KvCache::automatic) fail("kv_cache: does not apply to a policy");
  if (options.max_context != 0) fail("max_context: does not apply to a policy");
  if (const EngineOptions usual;
      options.max_graphs != usual.max_graphs || options.graph_budget_mb != usual.graph_budget_mb)
    fail("max_graphs and graph_budget_mb: do not apply to a policy, which keeps every graph that it needs");
}

struct PolicyRunner::Impl {
  PolicyOutline outline;
  std::shared_ptr<Device> device;
  Ops ops;
  std::optional<Pi> model;
  std::unique_ptr<AttentionBackend> attention;
  std::optional<GraphCache> graphs;
  EngineStatus status;
  std::timed_mutex turn;

  Impl(PolicyOutline given, const EngineOptions& options)
      : outline(std::move(given)), device(open_for_policy(options)), ops(*device, options.fused_kernels) {
    const Quantising quantising{encoding_of(options.weights), options.exact_activations};
    const bool has_graphs = options.cuda_graphs && device->has_graphs();
    plan_memory(quantising, has_graphs ? padded_shapes().size() * graph_estimate() : 0);
    Loader loader(*device, *outline.weights, quantising, Loader::Mode::load);
    const AttentionSpec spec = model.emplace(outline.config, loader).attention_spec();
    attention = options.attention
                    ? options.attention(spec, {device->name(), device->dtype(), options.threads})
                    : device->make_attention(spec);
    if (!attention) fail("EngineOptions::attention must return a backend, not null");
    if (has_graphs) {
      graphs.emplace(*device, INT_MAX, SIZE_MAX);
      device->attempt("graphs", [&] {
        if (!attention->replayable()) throw LaunchError("the attention backend is not replayable");
      });
    }
    if (options.warm_up && device->is_gpu()) warm_up();

    status.device = device->name();
    status.hardware = device->hardware();
    status.dtype = device->dtype();
    status.quantised = loader.quantised();
    status.attention = options.attention ? "custom" : device->attention_kernel();
    status.fused_kernels = ops.fused_kernels();
    status.cuda_graphs = graphs && graphs->enabled();
    status.fallbacks = device->fallbacks();
  }

  void plan_memory(const Quantising& quantising, std::size_t graph_bytes) {
    Loader rehearsal(*device, *outline.weights, quantising, Loader::Mode::rehearse);
    const SlotBytes slots =
        slot_bytes(Pi(outline.config, rehearsal).attention_spec(), device->dtype(), device->is_gpu());
    status.memory = {rehearsal.weight_bytes(), slots.kv,
                     rehearsal.scratch_bytes() + slots.queries + device->workspace_bytes() + graph_bytes};
    const std::size_t free = device->free_memory();
    if (status.memory.total() <= free) return;
    fail<DeviceError>(
        "{}: the policy needs {} MiB, of which {} are weights, but {} are free; quantised weights take less",
        device->name(), status.memory.total() >> 20, status.memory.weights >> 20, free >> 20);
  }

  // Each number of views, with a number of tokens for each padded length.
  std::vector<std::pair<int, int>> padded_shapes() const {
    const PiConfig& c = outline.config;
    std::vector<std::pair<int, int>> shapes;
    for (int views = c.min_views; views <= c.max_views; ++views) {
      const int images = views * c.vision.patches();
      for (int tokens = 1; tokens <= c.max_tokens; tokens = device->padded_rows(images + tokens) - images + 1)
        shapes.emplace_back(views, tokens);
    }
    return shapes;
  }

  // A layer has at most some 16 launches, and the driver keeps 8 KiB for each.
  std::size_t graph_estimate() const {
    const PiConfig& c = outline.config;
    return (std::size_t{16} << 13) * (c.vision.layers + c.language.layers + c.steps * c.expert.layers);
  }

  // Captures every graph, so that no frame waits for one.
  void warm_up() {
    const PiConfig& c = outline.config;
    const std::vector<float> zeros(std::size_t{1} * c.chunk_length * c.action_width);
    const FlowPath path{zeros, zeros, std::vector<float>(std::size_t{1} * c.steps * c.chunk_length)};
    Runtime run = runtime();
    for (const auto& [views, tokens] : padded_shapes()) {
      check_interrupt();
      const PiInput input{views, std::vector<float>(std::size_t{3} * views * c.vision.side * c.vision.side),
                          std::vector<Token>(tokens), std::vector<float>(c.state_width)};
      const int key = model->prepare(run, input, path);
      device->tune(views * c.vision.patches() + tokens, [&] { model->infer(run); });
      launch(run, key);
    }
    fetch_floats(*device, model->chunk());
  }

  Runtime runtime() { return {*device, ops, *attention, nullptr}; }

  void launch(Runtime& run, int key) {
    const auto launches = [&] { model->infer(run); };
    graphs ? graphs->run(key, launches) : launches();
  }

  std::vector<float> infer(const PiInput& input, const FlowPath& path, PolicyTrace* trace) {
    const auto lock = wait_for_turn(turn);
    Runtime run = runtime();
    launch(run, model->prepare(run, input, path));
    std::vector<float> chunk = fetch_floats(*device, model->chunk());
    if (trace != nullptr) *trace = traced(input, chunk);
    return chunk;
  }

  PolicyTrace traced(const PiInput& input, const std::vector<float>& chunk) {
    PolicyTrace trace{.input = input, .chunk = chunk};
    const int rows = input.views * outline.config.vision.patches() + static_cast<int>(input.tokens.size());
    const SiteSpec& site = attention->spec().site(Pi::kPrefix);
    for (int layer = 0; layer < site.num_layers; ++layer) {
      const SlotTensors slots =
          slot_tensors(site, attention->get_slot_ptrs(Pi::kPrefix, layer), device->dtype());
      trace.keys.push_back(fetch_floats(*device, slots.k.top(rows)));
      trace.values.push_back(fetch_floats(*device, slots.v.top(rows)));
    }
    for (int step = 0; step < outline.config.steps; ++step)
      trace.velocities.push_back(fetch_floats(*device, model->velocity(step)));
    return trace;
  }
};

PolicyRunner::PolicyRunner(PolicyOutline outline, const EngineOptions& options)
    : impl_(std::make_unique<Impl>(std::move(outline), options)) {}

PolicyRunner::~PolicyRunner() = default;

const PolicyOutline& PolicyRunner::outline() const { return impl_->outline; }

const EngineStatus& PolicyRunner::status() const { return impl_->status; }

Device& PolicyRunner::device() const { return *impl_->device; }

GraphStats PolicyRunner::graph_stats() const {
  const auto lock = wait_for_turn(impl_->turn);
  return impl_->graphs ? impl_->graphs->stats() : GraphStats();
}

std::vector<float> PolicyRunner::run_model(const PiInput& input, const FlowPath& path) {
  return impl_->infer(input, path, nullptr);
}

Inference PolicyRunner::infer(const Observation& observation, const InferOptions& options,
                              PolicyTrace* trace) {
  const Processor& processor = *outline().processor;
  const PiInput input = processor.prepare(observation);
  const FlowPath path = flow_path(options, outline().config, processor, observation);
  const Stopwatch watch;
  const std::vector<float> chunk = impl_->infer(input, path, trace);
  const double model_ms = watch.elapsed_ms();
  Actions actions = processor.to_robot(chunk, observation);
  // Clients may take them as float32.
  const auto is_sound = [](double value) { return std::abs(value) <= std::numeric_limits<float>::max(); };
  for (const std::vector<double>& action : actions) {
    if (!std::ranges::all_of(action, is_sound))
      fail<Error>(
          "the policy gave an action that is not finite; check its weights and statistics, and the range of "
          "the state");
  }
  return {std::move(actions), model_ms};
}

}  // namespace ratoon
