#pragma once

#include "models/flow_model.h"
#include "models/groot_config.h"
#include "models/loader.h"

namespace ratoon {

// GR00T N1.6 and N1.7. A vision-language model reads the views and the task once. A diffusion transformer
// then turns noise into actions, step by step, between an encoder and a decoder that belong to one
// embodiment. The chunk's rows have GrootConfig::padded(action_width) numbers.
std::unique_ptr<FlowModel> load_groot(Loader& load, const GrootConfig& config);

}  // namespace ratoon
