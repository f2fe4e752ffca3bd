#include "policy/groot_processor.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/error.h"
#include "policy/groot_turn.h"
#include "policy/pose.h"

namespace ratoon {
namespace {

using GroupScale = JointGroup::Scale;

// A column whose ends are close, as NumPy judges, becomes 0. One with no deviation stays as it is.
double normalised_joint(double value, const JointGroup& group, int column, bool clip) {
  const double first = group.first[0][column], second = group.second[0][column];
  if (group.scale == GroupScale::moments) return second == 0 ? value : (value - first) / second;
  if (std::abs(second - first) <= 1e-8 + 1e-5 * std::abs(first)) return 0;
  const double scaled = 2 * (value - first) / (second - first) - 1;
  return clip ? std::clamp(scaled, -1.0, 1.0) : scaled;
}

double joint_command(double value, const JointGroup& group, std::size_t step, int column) {
  // Clipping would hide an overflow.
  if (!std::isfinite(value)) return value;
  const std::size_t row = group.first.size() > 1 ? step : 0;
  const double first = group.first[row][column], second = group.second[row][column];
  if (group.scale == GroupScale::moments) return second == 0 ? value : value * second + first;
  return (std::clamp(value, -1.0, 1.0) + 1) / 2 * (second - first) + first;
}

class GrootProcessor final : public Processor {
 public:
  GrootProcessor(GrootRecipe recipe, const GrootConfig& config, Tokenizer tokenizer,
                 std::string default_prompt)
      : r_(std::move(recipe)),
        c_(config),
        writer_(std::move(tokenizer), c_, r_.simplifies_task),
        default_prompt_(std::move(default_prompt)) {
    int state_size = 0;
    for (const JointGroup& group : r_.state)
      state_size += group.scale == GroupScale::sine_and_cosine ? 2 * group.size : group.size;
    for (const JointGroup& group : r_.action) action_size_ += group.size;
    if (state_size > c_.state_width || action_size_ > c_.action_width || r_.chunk_length > c_.horizon) {
      fail("{} has a state of {} numbers and {} actions of {}, but the weights take at most {}, and {} of {}",
           r_.source, state_size, r_.chunk_length, action_size_, c_.state_width, c_.horizon, c_.action_width);
    }
    if (default_prompt_.empty()) return;
    try {
      PolicyInput input{.places = std::vector<ViewPlace>(c_.views)};
      writer_.write(default_prompt_, input);
    } catch (const InputError& error) {
      fail("default_{}", error.what());
    }
  }

  const RequestKeys& keys() const override { return r_.keys; }
  int action_size() const override { return action_size_; }

  std::vector<double> action_spreads() const override {
    std::vector<double> spreads;
    for (const JointGroup& group : r_.action) {
      const std::size_t last = r_.chunk_length - 1;  // where a relative action ranges furthest
      for (int i = 0; i < group.size; ++i)
        spreads.push_back(joint_command(1, group, last, i) - joint_command(0, group, last, i));
    }
    return spreads;
  }

  PolicyInput prepare(const ObservationView& observation, cpu::ThreadPool& threads) const override {
    const std::vector<const CameraFrame*> frames = r_.keys.views_of(observation.images);
    PolicyInput input{.views = c_.views, .state = model_state(observation.state)};
    const std::string& task = observation.prompt.empty() ? default_prompt_ : observation.prompt;
    if (task.empty()) fail("prompt: the task is missing, and the policy has no default{}", r_.keys.advice);
    input.places.resize(frames.size());
    writer_.write(task, input);
    std::vector<Image> views(frames.size());
    threads.run(static_cast<int>(frames.size()), [&](int i, int /*thread*/) {
      try {
        views[i] = groot_view(*frames[i], r_.frames, c_);
      } catch (const InputError& error) {
        fail("{}: {}", r_.keys.cameras[i].key, error.what());
      }
    });
    for (std::size_t i = 0; i < views.size(); ++i) {
      const Image& view = views[i];
      input.places[i].height = view.height / c_.vision.token_side();
      input.places[i].width = view.width / c_.vision.token_side();
      const auto added = input.pixels.insert(input.pixels.end(), view.pixels.begin(), view.pixels.end());
      std::for_each(added, input.pixels.end(), [](float& level) { level = (level - 127.5F) / 127.5F; });
    }
    return input;
  }

  Actions to_robot(std::span<const float> chunk, const ObservationView& observation) const override {
    Actions actions(r_.chunk_length);
    for (std::size_t step = 0; step < actions.size(); ++step) {
      const std::span<const float> row = chunk.subspan(step * GrootConfig::padded(c_.action_width));
      std::vector<double>& action = actions[step];
      for (const JointGroup& group : r_.action) {
        const std::span base = std::span(observation.state).subspan(group.base_column);
        for (int i = 0; i < group.size; ++i) {
          const double command = joint_command(row[action.size()], group, step, i);
          action.push_back(group.base == JointGroup::Base::offset ? base[i] + command : command);
        }
        if (group.base == JointGroup::Base::pose) pose::compose(base, std::span(action).last(group.size));
      }
    }
    return actions;
  }

  std::vector<float> to_model(const Actions& /*actions*/,
                              const ObservationView& /*observation*/) const override {
    fail("previous_actions: real-time chunking is not supported for GR00T");
  }

 private:
  void check_state(std::span<const double> state) const {
    if (std::ssize(state) != r_.keys.state_size())
      fail("state: must have {} numbers, got {}{}", r_.keys.state_size(), state.size(), r_.keys.advice);
    for (const double value : state) {
      if (!(std::abs(value) <= FLT_MAX)) fail("state: must be finite as float32, but holds {}", value);
    }
    for (const JointGroup& group : r_.action) {
      if (group.base == JointGroup::Base::pose && !pose::has_rotation(state.subspan(group.base_column)))
        fail("state: the pose that {} counts from must end in two rows of a rotation matrix", group.name);
    }
  }

  std::vector<float> model_state(std::span<const double> state) const {
    check_state(state);
    std::vector<float> row;
    for (const JointGroup& group : r_.state) {
      const bool as_angles = group.scale == GroupScale::sine_and_cosine;
      for (int i = 0; i < group.size; ++i) {
        const double value =
            as_angles ? std::sin(state[i]) : normalised_joint(state[i], group, i, r_.clips_state);
        if (!(std::abs(value) <= FLT_MAX))
          fail("state: {} is too far outside the range of {}", state[i], group.name);
        row.push_back(static_cast<float>(value));
      }
      for (int i = 0; as_angles && i < group.size; ++i) row.push_back(static_cast<float>(std::cos(state[i])));
      state = state.subspan(group.size);
    }
    if (r_.hides_state) row.clear();
    row.resize(c_.state_width);
    return row;
  }

  GrootRecipe r_;
  GrootConfig c_;
  TurnWriter writer_;
  std::string default_prompt_;
  int action_size_ = 0;
};

}  // namespace

std::shared_ptr<const Processor> groot_processor(GrootRecipe recipe, const GrootConfig& config,
                                                 Tokenizer tokenizer, std::string default_prompt) {
  return std::make_shared<GrootProcessor>(std::move(recipe), config, std::move(tokenizer),
                                          std::move(default_prompt));
}

}  // namespace ratoon
