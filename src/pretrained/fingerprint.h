#pragma once

#include <string>

#include "pretrained/pretrained.h"

namespace ratoon {

// Tells checkpoints apart by their content, whatever they are called and wherever they lie. It reads the
// configuration, the tokenizer and the chat template, and a few MiB of the weights, which it fetches if it
// must. Users' files store it, so it must never change.
std::string fingerprint(const Pretrained& checkpoint);

}  // namespace ratoon
