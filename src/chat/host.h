#pragma once

#include <memory>
#include <vector>

#include "engine/status.h"
#include "ratoon/options.h"
#include "ratoon/session.h"

namespace ratoon {

class Architecture;
class Weights;

// What a reply uses where its options say nothing. Unset sampling is neutral: temperature 1, and no filter.
struct DecodeDefaults {
  Sampling sampling;
  std::vector<Token> end_tokens;
};

// Throws InputError for options that are wrong whatever the model.
void check_decode_options(const DecodeOptions& options);

// An engine that sessions share. Each session keeps it alive.
class Host {
 public:
  // Drafts come from the MTP head if `weights` has one (tensors "mtp.*"), and otherwise from n-grams.
  Host(const Architecture& architecture, const Weights& weights, const EngineOptions& options,
       DecodeDefaults defaults = {});

  Session new_session() const;
  EngineStatus status() const;
  int max_context() const;
  bool has_mtp() const;

  struct Shared;
  const std::shared_ptr<Shared>& shared() const { return shared_; }

 private:
  std::shared_ptr<Shared> shared_;
};

}  // namespace ratoon
