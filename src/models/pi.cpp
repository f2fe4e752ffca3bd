#include "models/pi.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "device/slots.h"

namespace ratoon {
namespace {

constexpr const char* kPrefix = "prefix";
constexpr const char* kExpert = "expert";

// A row for each step: sines, then cosines, of periods that grow geometrically.
std::vector<float> time_codes(const PiConfig& c) {
  const int half = c.expert.width / 2;
  std::vector<float> codes;
  for (int step = 0; step < c.steps; ++step) {
    for (int i = 0; i < 2 * half; ++i) {
      const double period = c.min_period * std::pow(c.max_period / c.min_period, i % half / (half - 1.0));
      const double angle = 2 * std::numbers::pi * flow_time(step, c.steps) / period;
      codes.push_back(static_cast<float>(i < half ? std::sin(angle) : std::cos(angle)));
    }
  }
  return codes;
}

}  // namespace

Pi::Pi(const PiConfig& config, Loader& load)
    : c_(config),
      max_prefix_(c_.max_views * c_.vision.tokens() + c_.max_tokens),
      state_rows_(c_.adaptive ? 0 : 1),
      embedding_(
          load.matrix({.name = "language.embed_tokens", .outputs = c_.vocab, .encoding = Encoding::plain},
                      c_.language.width)),
      projector_(load.small_matrix("projector", c_.language.width, c_.vision.width, !c_.language.gemma3)),
      action_in_(load.small_matrix("action_in_proj", c_.expert.width, c_.action_width)),
      action_out_(load.small_matrix("action_out_proj", c_.action_width, c_.expert.width)),
      vision_(load, c_.vision, "vision", c_.max_views),
      language_(load, c_.language, "language", max_prefix_, Gemma::Result::keys_and_values),
      expert_(load, c_.expert, "expert", state_rows_ + c_.chunk_length, Gemma::Result::final_states),
      language_norms_(language_.fixed_norms(load)),
      x_(load.scratch(c_.chunk_length, c_.action_width, DType::float32)),
      rounded_x_(load.scratch(c_.chunk_length, c_.action_width)),
      target_(load.scratch(c_.chunk_length, c_.action_width, DType::float32)),
      pulls_(load.scratch(c_.steps, c_.chunk_length, DType::float32)),
      velocities_(load.scratch(c_.steps * c_.chunk_length, c_.action_width, DType::float32)),
      integers_(load.scratch(1, 2 * max_prefix_ + state_rows_ + c_.chunk_length, DType::float32)) {
  if (c_.language.gemma3)
    projector_norm_ = load.vector("projector_norm.weight", c_.vision.width, /*offset=*/1);
  tabulate_time(load);
  if (c_.adaptive) return;
  const int width = c_.expert.width;
  state_in_ = load.small_matrix("state_proj", width, c_.state_width);
  action_time_in_ = load.small_matrix("action_time_mlp_in", width, 2 * width);
  action_time_out_ = load.small_matrix("action_time_mlp_out", width, width);
  state_ = load.scratch(1, c_.state_width);
  mixed_ = load.scratch(c_.chunk_length, width);
}

// Whatever depends on the time alone is the same in every inference.
void Pi::tabulate_time(Loader& load) {
  const int width = c_.expert.width;
  std::vector<float> time = time_codes(c_);
  if (!c_.adaptive) {
    // Each action's row has room for its own projection, and then the step's code.
    std::vector<float> rows(2 * time.size() * c_.chunk_length);
    for (std::size_t row = 0; row < rows.size() / width / 2; ++row)
      std::copy_n(&time[row / c_.chunk_length * width], width, &rows[(2 * row + 1) * width]);
    action_time_ = load.table(rows, 2 * width);
    expert_norms_.assign(c_.steps, expert_.fixed_norms(load));
    return;
  }
  for (const char* module : {"time_mlp_in", "time_mlp_out"}) {
    time = load.applied(module, width, width, time);
    for (float& value : time) value /= 1 + std::exp(-value);
  }
  expert_norms_.resize(c_.steps);
  for (const std::string& name : expert_.norm_names()) {
    std::vector<float> thirds = load.applied(name + ".dense", 3 * width, width, time);
    for (std::size_t i = 0; i < thirds.size(); ++i) thirds[i] += i / width % 3 == 0 ? 1 : 0;
    const Tensor table = kept_.emplace_back(load.table(thirds, width, DType::float32));
    const auto row = [&](int i) { return table ? table.slice_rows(i, 1) : table; };
    for (int step = 0; step < c_.steps; ++step)
      expert_norms_[step].push_back({row(3 * step), row(3 * step + 1), row(3 * step + 2)});
  }
}

AttentionSpec Pi::attention_spec() const {
  const int kv_rows = max_prefix_ + state_rows_ + c_.chunk_length;
  AttentionSpec spec;
  vision_.add_site(spec);
  spec.add_site(kPrefix, language_.site(kv_rows));
  SiteSpec expert = expert_.site(kv_rows);
  expert.kv_site = kPrefix;
  expert.extra["split_keys"] = "true";
  spec.add_site(kExpert, expert);
  language_.add_local_site(spec, kPrefix);
  expert_.add_local_site(spec, kExpert);
  return spec;
}

// Each number of views, with a number of tokens for each padded length.
void Pi::for_each_shape(const Device& device, const OnShape& visit) const {
  const std::vector<float> zeros(std::size_t{1} * c_.chunk_length * c_.action_width);
  const FlowPath path{zeros, zeros, std::vector<float>(std::size_t{1} * c_.steps * c_.chunk_length)};
  for (int views = c_.min_views; views <= c_.max_views; ++views) {
    PolicyInput input{views,
                      Unfilled<float>(std::size_t{3} * views * c_.vision.side * c_.vision.side, 0),
                      {},
                      std::vector<float>(c_.state_width)};
    const int images = views * c_.vision.tokens();
    for (int tokens = 1; tokens <= c_.max_tokens; tokens = device.padded_rows(images + tokens) - images + 1) {
      input.tokens.resize(tokens);
      visit(input, path, images + tokens);
    }
  }
}

int Pi::prepare(Runtime& run, const PolicyInput& input, const FlowPath& path) {
  vision_.prepare(run, input.pixels, input.views);
  if (!c_.adaptive) run.device.send_floats(input.state, state_);
  run.device.send_floats(path.noise, x_);
  run.device.send_floats(path.noise, rounded_x_);
  run.device.send_floats(path.target, target_);
  run.device.send_floats(path.pulls, pulls_);

  // A row's position is also where its keys go, and the expert's follow the last that is not padding.
  image_rows_ = input.views * c_.vision.tokens();
  const int live = image_rows_ + static_cast<int>(input.tokens.size());
  const int rows = std::min(run.device.padded_rows(live), image_rows_ + c_.max_tokens);
  const int suffix = state_rows_ + c_.chunk_length;
  std::vector<int> integers(2 * rows + suffix);
  std::ranges::copy(input.tokens, integers.begin() + image_rows_);
  for (int i = 0; i < rows; ++i) integers[rows + i] = i < live ? i : -1;
  for (int i = 0; i < suffix; ++i) integers[2 * rows + i] = live + i;
  run.device.upload(integers.data(), integers_.data, integers.size() * sizeof(int));
  const Indices all(static_cast<const int*>(integers_.data), integers.size());

  prefix_spans_ = {{{0, live}, {{0, live}}}};
  expert_spans_ = {{{state_rows_, c_.chunk_length}, {{0, live + suffix}}}};
  // Pi0's state sees the prefix and itself, but no action.
  if (!c_.adaptive) expert_spans_.insert(expert_spans_.begin(), AttentionSpan{{0, 1}, {{0, live + 1}}});
  language_.plan(run, kPrefix, prefix_spans_);
  expert_.plan(run, kExpert, expert_spans_);
  prefix_ = {all.first(rows), all.subspan(rows, rows), all.subspan(rows, rows), prefix_spans_};
  suffix_ = {all.last(suffix), all.last(suffix), all.last(suffix), expert_spans_};
  return rows * (c_.max_views + 1) + input.views;
}

void Pi::read_prefix(Runtime& run) const {
  const Tensor x = language_.residual(prefix_.rows());
  const Tensor text = x.slice_rows(image_rows_, x.rows - image_rows_);
  const Tensor seen = vision_.encode(run);
  if (projector_norm_)
    run.device.modulated_norm(seen, {}, {}, {projector_norm_}, Norm::root_mean_square, 1e-6F, seen);
  run.device.linear(seen, projector_, x.top(image_rows_));
  language_.embed(run, embedding_, prefix_.tokens.subspan(image_rows_), text);
  language_.place(run, prefix_);
  language_.advance(run, kPrefix, prefix_, language_norms_);
}

void Pi::embed_suffix(Runtime& run, int step) const {
  const Tensor x = expert_.residual(suffix_.rows());
  const Tensor out = x.slice_rows(state_rows_, c_.chunk_length);
  if (c_.adaptive) return run.device.linear(rounded_x_, action_in_, out);
  const Tensor with_time = action_time_.slice_rows(step * out.rows, out.rows);
  run.device.linear(state_, state_in_, x.top(1));
  run.device.linear(rounded_x_, action_in_, with_time.slice_cols(0, out.cols));
  run.device.linear(with_time, action_time_in_, mixed_);
  run.device.silu(mixed_, mixed_);
  run.device.linear(mixed_, action_time_out_, out);
}

void Pi::infer(Runtime& run) const {
  read_prefix(run);
  expert_.place(run, suffix_);
  for (int step = 0; step < c_.steps; ++step) {
    embed_suffix(run, step);
    const Tensor states = expert_.advance(run, kExpert, suffix_, expert_norms_[step]);
    run.device.linear(states.slice_rows(state_rows_, c_.chunk_length), action_out_, velocity(step));
    run.device.flow({x_, velocity(step), target_, static_cast<const float*>(pulls_.at(step)),
                     flow_time(step, c_.steps), 1.0F / c_.steps},
                    rounded_x_);
  }
}

std::map<std::string, std::vector<Tensor>> Pi::stages(Runtime& run) const {
  std::map<std::string, std::vector<Tensor>> found{{"velocities", {velocities_}}};
  const int rows = prefix_spans_[0].queries.count;
  for (int layer = 0; layer < c_.language.layers; ++layer) {
    const SlotTensors slots = slot_tensors(run.attention.spec().site(kPrefix),
                                           run.attention.get_slot_ptrs(kPrefix, layer), run.device.dtype());
    found["keys"].push_back(slots.k.top(rows));
    found["values"].push_back(slots.v.top(rows));
  }
  return found;
}

}  // namespace ratoon
