#include "decide/decider.h"

#include <utility>

#include "core/interrupt.h"
#include "core/stopwatch.h"
#include "decide/calibration.h"
#include "decide/result.h"
#include "engine/engine.h"
#include "models/architecture.h"
#include "pretrained/fingerprint.h"

namespace ratoon {

ModelOutline ModelOutline::read(const std::string& name, const CheckpointOptions& options) {
  Pretrained checkpoint = Pretrained::read(name, options);
  Prompter prompter(checkpoint.tokenizer, ChatTemplate::load(checkpoint.folder.path, options.chat_template),
                    checkpoint.architecture->vocab_size());
  return {std::move(checkpoint), std::move(prompter)};
}

Decider::Decider(ModelOutline model, const EngineOptions& options)
    : model_(std::move(model)),
      options_(options),
      engine_(std::make_unique<Engine>(*model_.checkpoint.architecture,
                                       *model_.checkpoint.open_weights(options), options)) {}

Decider::~Decider() = default;

PreparedQuery Decider::prepare(Query query, const DecideOptions& options) const {
  return model_.prompter.prepare(std::move(query), options, max_context());
}

Decision Decider::decide(const PreparedQuery& prepared) {
  check_lengths(prepared, max_context());
  Scoring scoring;
  RunRecord run;
  take_turn(prepared.options, [&](Engine& engine) {
    const Stopwatch watch;
    scoring = score_tasks(engine, prepared.tasks, prepared.options);
    run = {model_.checkpoint.name, model_.checkpoint.folder.revision, engine.status(), watch.elapsed_ms()};
  });
  return make_decision(prepared, scoring, run);
}

void Decider::take_turn(const DecideOptions& options, const std::function<void(Engine&)>& work) {
  const auto turn = wait_for_turn(engine_mutex_);
  if (options.calibration) check_calibration(options);
  work(*engine_);
}

void Decider::check_calibration(const DecideOptions& options) {
  if (fingerprint_.empty()) fingerprint_ = fingerprint(model_.checkpoint);
  options.calibration->require_made_with(
      {model_.checkpoint.name, fingerprint_, settings_of(options_, options)});
}

EngineStatus Decider::status() const {
  const std::lock_guard lock(engine_mutex_);
  return engine_->status();
}

int Decider::max_context() const { return engine_->max_context(); }

}  // namespace ratoon
