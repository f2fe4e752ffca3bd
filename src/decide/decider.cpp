#include "decide/decider.h"

#include <algorithm>
#include <utility>

#include "checkpoint/config.h"
#include "checkpoint/safetensors.h"
#include "core/error.h"
#include "decide/result.h"
#include "decide/stopwatch.h"
#include "engine/engine.h"
#include "models/architecture.h"

namespace ratoon {
namespace {

// What the engine would refuse is refused first, since the weights may take an hour to fetch.
std::unique_ptr<Weights> open_weights(const ModelOutline& model, const EngineOptions& engine) {
  if (const int positions = model.architecture->max_positions(); engine.max_context > positions) {
    fail("max_context must be at most the model's {} positions, not {}", positions, engine.max_context);
  }
  open_device(engine.device, engine.dtype, 1);

  // A branch may have moved since the outline was read, so ask for the same commit.
  CheckpointOptions options = model.options;
  if (!model.folder.revision.empty()) options.revision = model.folder.revision;
  return open_safetensors(find_checkpoint(model.name, options, CheckpointFiles::all).path);
}

}  // namespace

ModelOutline ModelOutline::read(const std::string& name, const CheckpointOptions& options) {
  const CheckpointFolder folder = find_checkpoint(name, options, CheckpointFiles::without_weights);
  std::shared_ptr<const Architecture> architecture =
      read_architecture(Config::read(folder.path / "config.json"));
  Tokenizer tokenizer = Tokenizer::load(folder.path / "tokenizer.json");
  ChatTemplate chat_template = ChatTemplate::load(folder.path, options.chat_template);
  Prompter prompter(std::move(tokenizer), std::move(chat_template), architecture->vocab_size());
  return {name, options, folder, std::move(architecture), std::move(prompter)};
}

int ModelOutline::context_bound(const EngineOptions& engine) const {
  const int positions = architecture->max_positions();
  return engine.max_context > 0 ? std::min(engine.max_context, positions) : positions;
}

Decider::Decider(ModelOutline model, const EngineOptions& options)
    : model_(std::move(model)),
      engine_(std::make_unique<Engine>(*model_.architecture, *open_weights(model_, options), options)) {}

Decider::~Decider() = default;

PreparedQuery Decider::prepare(Query query, const DecideOptions& options) const {
  return model_.prompter.prepare(std::move(query), options, max_context());
}

Decision Decider::decide(const PreparedQuery& prepared) {
  check_lengths(prepared, max_context());
  std::unique_lock lock(engine_mutex_);
  const Stopwatch watch;
  const Scoring scoring = score_tasks(*engine_, prepared.tasks, prepared.options);
  const RunRecord run{model_.name, model_.folder.revision, engine_->status(), watch.elapsed_ms()};
  lock.unlock();
  return make_decision(prepared, scoring, run);
}

EngineStatus Decider::status() const {
  const std::lock_guard lock(engine_mutex_);
  return engine_->status();
}

int Decider::max_context() const { return engine_->max_context(); }

}  // namespace ratoon
