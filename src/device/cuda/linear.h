// What the host tells the product kernels.
#pragma once

#include "device/cuda/matrix.h"

namespace ratoon::cuda {

constexpr int kFewProductRows = Recurrence::kFewRows;
constexpr int kWidestCodes = 32768;  // one block holds a row while it finds its scale

// A product's sums, each over some of its inputs: [count][rows][outputs]. They add up to it.
struct Partials {
  void* sums = nullptr;
  int count = 0;
  bool narrow = false;  // in 16 bits, which are far finer than FP8 inputs; otherwise in float32
};

// What a product does to its sums before it stores them.
enum class Epilogue { none, gelu, swiglu, geglu };

// Then the first half of the outputs are gates for the second.
constexpr bool is_gated(Epilogue epilogue) { return epilogue >= Epilogue::swiglu; }

// SiLU and GELU are both x times the sigmoid of this.
constexpr float curve_of(Epilogue epilogue, float x) {
  return epilogue == Epilogue::swiglu ? x : x * (1.5957691216F + 0.0713548163F * x * x);
}

struct ProductCall {
  Operand x;
  MatrixView w;
  Tensor out;
  Epilogue epilogue = Epilogue::none;
  bool unpacked = false;   // the kernel before wrote the weights
  bool alongside = false;  // the kernel before is a few-row product of the same x

  bool gated() const { return is_gated(epilogue); }
  // How errors name it. A test can have the fused one refused, and leave the other.
  const char* name() const { return epilogue == Epilogue::none ? "linear" : "swiglu"; }
};

// For up to kFewProductRows rows of 16 bits, and any weights.
void multiply_few_rows(const Queue& queue, const ProductCall& call, int multiprocessors,
                       std::size_t shared_bytes);

// Adds the parts up, in order.
void add_partials(const Queue& queue, Partials partials, const Tensor& out);

}  // namespace ratoon::cuda
