#pragma once

#include <memory>

#include "policy/groot_recipe.h"
#include "text/tokenizer.h"

namespace ratoon {

// Throws InputError if the parts do not fit together.
std::shared_ptr<const Processor> groot_processor(GrootRecipe recipe, const GrootConfig& config,
                                                 Tokenizer tokenizer, std::string default_prompt);

}  // namespace ratoon
