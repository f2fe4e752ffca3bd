#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/json.h"
#include "decide/query.h"
#include "server/decision_setup.h"

namespace ratoon {

struct SystemOneRequest {
  Query query;
  DecideOptions options;
  std::vector<Json> legends;  // for each question: a score's levels as they were sent, or null
  std::string cache_salt;
  std::size_t memory = 0;  // that its prompts may take, as text and as tokens
};

// A body that breaks the schema, as the service reports it.
class SchemaViolation : public InputError {
 public:
  SchemaViolation(const std::string& message, std::string type, Json location)
      : InputError(message), type(std::move(type)), location(std::move(location)) {}

  std::string type;  // such as "missing"
  Json location;     // "body", then each key or index on the way to the value
};

// A request that its client should split.
class OverBudget : public InputError {
 public:
  using InputError::InputError;
};

// Reads the body of POST /v1/systemone. Throws InputError, mostly as one of the two above.
SystemOneRequest read_systemone_request(const Json& body, const DecisionSetup& setup = {});

}  // namespace ratoon
