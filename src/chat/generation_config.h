#pragma once

#include "chat/host.h"
#include "pretrained/pretrained.h"

namespace ratoon {

// The sampling and the end tokens of generation_config.json. If that names no end token, those of config.json
// and the tokenizer serve together, since often only the tokenizer's ends a turn.
DecodeDefaults read_decode_defaults(const Pretrained& checkpoint);

}  // namespace ratoon
