// Pi0-FAST, which writes its chunk as text in a session.
#pragma once

#include "policy/fast_codec.h"
#include "policy/policy_family.h"
#include "policy/recipe.h"
#include "text/piece_tokenizer.h"

namespace ratoon {

struct SessionState;

// Throws InputError if the codec's tokens do not fit among the tokenizer's.
std::shared_ptr<const PolicyFamily> fast_family(const Recipe& recipe, const PieceTokenizer& tokenizer,
                                                FastCodec codec);

// Has an empty session of `paligemma` read an observation, during a Turn.
void read_observation(SessionState& session, const PolicyInput& input, const PiConfig& config);

}  // namespace ratoon
