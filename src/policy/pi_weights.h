#pragma once

#include <memory>

#include "checkpoint/weights.h"
#include "policy/pi_tensors.h"
#include "policy/policy_folder.h"

namespace ratoon {

// The tensors as the model reads them, with a PEFT adapter merged in if there is one. An adapter that is more
// than a plain LoRA and whole replaced modules is refused.
std::unique_ptr<Weights> pi_weights(PiTensors tensors, const PolicyFolder* adapter);

}  // namespace ratoon
