#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "decide/prompter.h"
#include "engine/status.h"
#include "pretrained/pretrained.h"
#include "ratoon/decide.h"

namespace ratoon {

// All that deciding needs of a checkpoint but its weights.
struct ModelOutline {
  Pretrained checkpoint;
  Prompter prompter;

  static ModelOutline read(const std::string& name, const CheckpointOptions& options);
};

// A loaded model that scores prepared queries, one at a time.
class Decider {
 public:
  Decider(ModelOutline model, const EngineOptions& options);
  ~Decider();

  PreparedQuery prepare(Query query, const DecideOptions& options) const;
  Decision decide(const PreparedQuery& prepared);
  // Lends the engine for work with these options.
  void take_turn(const DecideOptions& options, const std::function<void(Engine&)>& work);

  const ModelOutline& model() const { return model_; }
  EngineStatus status() const;
  int max_context() const;

 private:
  void check_calibration(const DecideOptions& options);

  ModelOutline model_;
  EngineOptions options_;
  std::string fingerprint_;  // once a calibration has needed it
  std::unique_ptr<Engine> engine_;
  mutable std::timed_mutex engine_mutex_;
};

struct DecisionEngine::Impl : Decider {
  using Decider::Decider;
};

}  // namespace ratoon
