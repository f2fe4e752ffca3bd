#pragma once

#include <memory>

#include "policy/recipe.h"
#include "text/piece_tokenizer.h"

namespace ratoon {

// The recipe's config must have the weights' sizes by now. Throws InputError if the parts do not fit
// together.
std::shared_ptr<const Processor> pi_processor(Recipe recipe, PieceTokenizer tokenizer,
                                              std::string default_prompt);

}  // namespace ratoon
