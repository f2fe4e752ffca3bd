#pragma once

#include "models/decoder_config.h"
#include "models/gemma_config.h"

namespace ratoon {

// A gemma3_text config. Throws InputError for a setting that Ratoon does not compute.
struct Gemma3Config : DecoderConfig {
  explicit Gemma3Config(const Config& text);

  GemmaShape shape;
};

}  // namespace ratoon
