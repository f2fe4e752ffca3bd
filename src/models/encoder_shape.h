#pragma once

namespace ratoon {

struct EncoderShape {
  int layers = 0, width = 0, mlp_width = 0, heads = 0;
  float epsilon = 1e-6F;
};

}  // namespace ratoon
