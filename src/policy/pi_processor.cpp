#include "policy/pi_processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "image/letterbox.h"
#include "policy/aloha.h"
#include "text/blank.h"
#include "text/jinja/strings.h"

namespace ratoon {
namespace {

void check_row(std::span<const double> row, std::size_t size, std::string_view name) {
  if (row.size() != size) fail("{}: must have {} numbers, got {}", name, size, row.size());
  for (const double value : row) {
    if (!(std::abs(value) <= FLT_MAX)) fail("{}: must be finite as float32, but holds {}", name, value);
  }
}

template <class Real>
double normalised_as(double value, const ColumnScale& scale) {
  const auto real = [](double x) { return static_cast<Real>(x); };
  return (real(value) - real(scale.origin)) / real(scale.divisor) + real(scale.shift);
}

std::string cleaned_task(std::string_view task) {
  std::string text(without_outer_blanks(task));
  std::ranges::replace_if(text, [](char c) { return c == '_' || c == '\n'; }, ' ');
  return text;
}

// This one keeps its newlines.
std::string lowered_task(std::string_view task) {
  std::string text(
      jinja::change_case({std::string(without_outer_blanks(task))}, jinja::Casing::lower).as_text());
  std::ranges::replace(text, '_', ' ');
  return text;
}

// 256 bins from -1 to 1. The trainers give -1 to whatever lies below them.
int state_bin(double value) {
  return static_cast<int>(std::clamp(std::floor(128 * value) + 128, -1.0, 255.0));
}

class PiProcessor final : public Processor {
 public:
  PiProcessor(Recipe recipe, PieceTokenizer tokenizer, std::string default_prompt)
      : r_(std::move(recipe)), tokenizer_(std::move(tokenizer)), default_prompt_(std::move(default_prompt)) {
    const PiConfig& c = r_.config;
    if (tokenizer_.size() > c.vocab)
      fail("tokenizer: has {} tokens, but the weights only {}; it must be {}'s", tokenizer_.size(), c.vocab,
           c.language.gemma3 ? "Gemma 3" : "PaliGemma");
    if (std::ssize(r_.state) > c.state_width || std::ssize(r_.action) > c.action_width) {
      fail("{}: has a state of {} numbers and actions of {}, but the weights take at most {} and {}",
           r_.source, r_.state.size(), r_.action.size(), c.state_width, c.action_width);
    }
    if (default_prompt_.empty()) return;
    try {
      tokens_of(default_prompt_, std::vector<double>(r_.state.size(), -1));  // the shortest state
    } catch (const InputError& error) {
      fail("default_{}", error.what());
    }
  }

  const RequestKeys& keys() const override { return r_.keys; }
  int action_size() const override { return static_cast<int>(r_.action.size()); }

  std::vector<double> action_spreads() const override {
    std::vector<double> spreads(r_.action.size());
    std::ranges::transform(r_.action, spreads.begin(), &ColumnScale::factor);
    return spreads;
  }

  PolicyInput prepare(const ObservationView& observation, cpu::ThreadPool& threads) const override {
    const std::vector<std::optional<Letterbox>> views = letterboxes(r_.keys.views_of(observation.images));
    const std::vector<double> state = normalised(model_state(observation), r_.state, "state");
    PolicyInput input{.views = static_cast<int>(views.size()), .state = {state.begin(), state.end()}};
    input.state.resize(r_.config.state_width);
    const std::size_t length = std::size_t{3} * r_.config.vision.side * r_.config.vision.side;
    input.pixels.resize(length * input.views);

    // One thread takes the prompt, and each other a band of a view.
    const int bands = std::max((threads.size() - 1) / input.views, 1);
    threads.run(1 + input.views * bands, [&](int task, int /*thread*/) {
      if (task == 0) {
        input.tokens = tokens_of(observation.prompt.empty() ? default_prompt_ : observation.prompt, state);
        return;
      }
      const int view = (task - 1) / bands, band = (task - 1) % bands;
      const std::span<float> square = std::span(input.pixels).subspan(length * view, length);
      if (views[view]) views[view]->fill(square, band, bands);
      if (!views[view] && band == 0) std::ranges::fill(square, -1);
    });
    return input;
  }

  Actions to_robot(std::span<const float> chunk, const ObservationView& observation) const override {
    const std::vector<double> state = model_state(observation);
    Actions actions;
    for (; !chunk.empty(); chunk = chunk.subspan(r_.config.action_width)) {
      std::vector<double>& action = actions.emplace_back();
      for (const ColumnScale& scale : r_.action)
        action.push_back((chunk[action.size()] - scale.shift) * scale.factor + scale.origin);
      for (const int column : r_.deltas) action[column] += state[column];
      if (r_.aloha) aloha::action_to_robot(action);
    }
    return actions;
  }

  std::vector<float> to_model(const Actions& actions, const ObservationView& observation) const override {
    const std::vector<double> state = model_state(observation);
    std::vector<float> rows(actions.size() * r_.config.action_width);
    for (std::size_t row = 0; row < actions.size(); ++row) {
      const std::string name = fmt::format("previous_actions[{}]", row);
      std::vector<double> action = actions[row];
      check_row(action, r_.action.size(), name);
      if (r_.aloha) aloha::action_to_model(action);
      for (const int column : r_.deltas) action[column] -= state[column];
      std::ranges::copy(normalised(action, r_.action, name), &rows[row * r_.config.action_width]);
    }
    return rows;
  }

 private:
  // For each of the model's views, its frame; or nothing for one that is always black.
  std::vector<std::optional<Letterbox>> letterboxes(const std::vector<const CameraFrame*>& frames) const {
    using Kind = Letterbox::Kind;
    const Kind kind = r_.trainer == Trainer::openpi ? Kind::openpi
                      : r_.lerobot_0_4              ? Kind::lerobot_0_4
                                                    : Kind::lerobot;
    std::vector<std::optional<Letterbox>> views;
    for (std::size_t place = 0, next = 0; std::cmp_less(place, r_.config.max_views); ++place) {
      if (place < r_.is_black.size() && r_.is_black[place]) {
        views.emplace_back();
        continue;
      }
      const std::size_t i = next++;
      try {
        if (frames[i] != nullptr) views.emplace_back(Letterbox(*frames[i], kind, r_.config.vision.side));
      } catch (const InputError& error) {
        fail("{}: {}", r_.keys.cameras[i].key, error.what());
      }
    }
    return views;
  }

  std::vector<double> model_state(const ObservationView& observation) const {
    std::vector<double> state = observation.state;
    check_row(state, r_.state.size(), "state");
    if (r_.aloha) aloha::state_to_model(state);
    return state;
  }

  // In the trainer's own precision, which decides the bin of a joint that rests at the end of its range.
  std::vector<double> normalised(std::vector<double> row, const std::vector<ColumnScale>& scales,
                                 std::string_view name) const {
    const auto apply = r_.trainer == Trainer::lerobot ? normalised_as<float> : normalised_as<double>;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const double scaled = apply(row[i], scales[i]);
      if (!(std::abs(scaled) <= FLT_MAX))
        fail("{}: {} is too far outside the range of its column, {}", name, row[i], i);
      row[i] = scaled;
    }
    return row;
  }

  // The parts are encoded one by one.
  std::vector<std::string> prompt_parts(const std::string& task, std::vector<double> state) const {
    if (r_.state_in_prompt) {
      if (r_.lerobot_0_4) state.resize(r_.config.state_width);
      std::vector<int> bins(state.size());
      std::ranges::transform(state, bins.begin(), state_bin);
      const bool is_lowered = r_.fast && r_.trainer == Trainer::openpi;
      return {fmt::format("Task: {}, State: {};\n{}", is_lowered ? lowered_task(task) : cleaned_task(task),
                          fmt::join(bins, " "), r_.fast ? "" : "Action: ")};
    }
    if (r_.trainer == Trainer::openpi) return {cleaned_task(task), "\n"};
    return {task.ends_with('\n') ? task : task + "\n"};
  }

  std::vector<Token> tokens_of(const std::string& task, const std::vector<double>& state) const {
    const std::size_t most = r_.config.max_tokens;
    check_task(task, most);
    std::vector<Token> tokens{tokenizer_.bos()};
    for (const std::string& part : prompt_parts(task, state))
      std::ranges::copy(tokenizer_.encode(part), std::back_inserter(tokens));
    if (r_.fast && r_.trainer == Trainer::lerobot) tokens.push_back(tokenizer_.bos());
    if (tokens.size() > most) {
      fail("prompt: makes {} tokens{}, but the policy takes at most {}; shorten it", tokens.size(),
           r_.state_in_prompt ? " with the state" : "", most);
    }
    return tokens;
  }

  Recipe r_;
  PieceTokenizer tokenizer_;
  std::string default_prompt_;
};

}  // namespace

std::shared_ptr<const Processor> pi_processor(Recipe recipe, PieceTokenizer tokenizer,
                                              std::string default_prompt) {
  return std::make_shared<PiProcessor>(std::move(recipe), std::move(tokenizer), std::move(default_prompt));
}

}  // namespace ratoon
