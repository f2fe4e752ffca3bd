// A matrix is stored in panels of kPanel outputs, padded with zeros. Vector lanes then run across outputs,
// and each output sums along its inputs in order.
#pragma once

#include "device/device.h"

namespace ratoon::cpu {

constexpr int kPanel = 32;
// Codes are padded to a multiple of so many inputs, which is also how many rounded activations share a scale.
constexpr int kInputBlock = 32;
// What is added to an int8 code, because VNNI wants one of its factors unsigned.
constexpr int kInt8Offset = 128;

struct Panel {
  // Plain weights are [inputs][kPanel], in the checkpoint's type. In bfloat16 the two halves of the outputs
  // alternate, so that a shift widens one and a mask the other. Codes are [words][kPanel], where a word of 32
  // bits holds neighbouring inputs of one output, the first of them lowest.
  std::uint8_t* weights;
  std::uint8_t* group_scales;  // [inputs / kGroup][kPanel], in nvfp4
  float* scales;               // [scales_per_row][kPanel], unless plain
};

class PanelLayout {
 public:
  PanelLayout(int inputs, const WeightFormat& format) {
    const std::size_t padded = format.is_plain() ? inputs : round_up(inputs, kInputBlock);
    const bool halves = format.encoding == Encoding::nvfp4;
    const std::size_t input_bytes = format.is_plain() ? kPanel * size_of(format.type)
                                    : halves          ? kPanel / 2
                                                      : kPanel;
    group_scales_ = padded * input_bytes;
    scales_ = group_scales_ + (halves ? padded / kGroup * kPanel : 0);
    bytes_ = scales_ + (format.is_plain() ? 0 : sizeof(float) * kPanel * format.scales_per_row(inputs));
  }

  std::size_t bytes() const { return bytes_; }

  Panel at(const Matrix& matrix, int panel) const {
    auto* start = static_cast<std::uint8_t*>(matrix.memory.get()) + panel * bytes_;
    return {start, start + group_scales_, reinterpret_cast<float*>(start + scales_)};
  }

 private:
  std::size_t group_scales_, scales_, bytes_;
};

inline Panel panel_of(const Matrix& matrix, int panel) {
  return PanelLayout(matrix.inputs, matrix.format).at(matrix, panel);
}

}  // namespace ratoon::cpu
