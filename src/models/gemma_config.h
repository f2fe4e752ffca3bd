#pragma once

#include <optional>
#include <vector>

namespace ratoon {

// How many keys a query sees on each side of its own.
struct Window {
  int before = 0, after = 0;
};

// Gemma 3 normalises each head of Q and K, and each block's result. Most of its layers are local: they have
// rotations of their own, and attend within a window.
struct Gemma3Shape {
  float score_scale = 1;
  std::vector<bool> local;  // for each layer
  std::vector<float> local_frequencies, global_frequencies;
  std::optional<Window> window;
};

// The defaults are those of Gemma 2B.
struct GemmaShape {
  int layers = 18, width = 2048, mlp_width = 16384, heads = 8, kv_heads = 1, head_dim = 256;
  float epsilon = 1e-6F;
  std::optional<Gemma3Shape> gemma3;

  int q_width() const { return heads * head_dim; }
  int kv_width() const { return kv_heads * head_dim; }
};

}  // namespace ratoon
