#pragma once

#include "models/flow_model.h"
#include "models/loader.h"
#include "policy/policy_family.h"

namespace ratoon {

using MakeFlowModel = std::function<std::unique_ptr<FlowModel>(Loader&)>;

// Plans the memory of what `make` builds, loads it, and captures each of its graphs.
std::unique_ptr<PolicyModel> load_flow_model(const MakeFlowModel& make, const Weights& weights,
                                             const EngineOptions& options);

}  // namespace ratoon
