#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "checkpoint/hub.h"
#include "decide/prompter.h"
#include "engine/status.h"
#include "ratoon/decide.h"

namespace ratoon {

class Architecture;

// A checkpoint short of its weights: enough to refuse bad input before gigabytes are fetched or read.
struct ModelOutline {
  std::string name;
  CheckpointOptions options;
  CheckpointFolder folder;
  std::shared_ptr<const Architecture> architecture;
  Prompter prompter;

  static ModelOutline read(const std::string& name, const CheckpointOptions& options);

  // The longest context that an engine with these options can have. Free memory may allow less.
  int context_bound(const EngineOptions& engine) const;
};

// A loaded model that scores prepared queries, one at a time.
class Decider {
 public:
  Decider(ModelOutline model, const EngineOptions& options);
  ~Decider();

  PreparedQuery prepare(Query query, const DecideOptions& options) const;
  Decision decide(const PreparedQuery& prepared);

  EngineStatus status() const;
  int max_context() const;

 private:
  ModelOutline model_;
  std::unique_ptr<Engine> engine_;
  mutable std::mutex engine_mutex_;
};

}  // namespace ratoon
