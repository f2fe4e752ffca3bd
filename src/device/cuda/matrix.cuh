// Reaching eight weights of a matrix at a time, in any format.
#pragma once

#include "device/cuda/expand.cuh"

namespace ratoon::cuda {

// In NVFP4, their word and their group's scale.
struct TilePlace {
  std::uint32_t* word;
  std::uint8_t* group_scale;

  __device__ TilePlace(const MatrixView& w, int output, int input) {
    std::uint8_t* tile = w.codes + output / kUnit * w.unit_bytes() + input / kScaleBlock * kTileBytes;
    const int lane = output % kUnit * 4 + input % 32 / 8;
    const int i = input % kScaleBlock / 32;
    word = reinterpret_cast<std::uint32_t*>(tile) + 4 * lane + i;
    group_scale = tile + kTileCodeBytes + lane / 2 * 4 + i;
  }
};

// In the other formats.
template <class Element>
__device__ Pack<Element, 8>& eight_at(const MatrixView& w, int output, int input) {
  return *reinterpret_cast<Pack<Element, 8>*>(w.codes + output * w.row_bytes() + input * sizeof(Element));
}

template <class T>
__device__ Floats<8> load_weights(const MatrixView& w, int output, int input) {
  if (w.format.is_plain()) return cast<float>(Pack<T, 8>(eight_at<T>(w, output, input)));
  Floats<8> values;
  if (w.format.encoding == Encoding::nvfp4) {
    const TilePlace place(w, output, input);
    using Half = std::conditional_t<std::is_same_v<T, __half>, __half, __nv_bfloat16>;
    const std::uint32_t word = *place.word;
    const std::uint32_t scales = broadcast<Half>(expand_group_scales<Half>(*place.group_scale, 0), 0);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t pair = expand_fp4<Half>(word, i, scales);
      values.values[2 * i] = float(reinterpret_cast<const Pair<Half>&>(pair).x) * kFp4Shortfall;
      values.values[2 * i + 1] = float(reinterpret_cast<const Pair<Half>&>(pair).y) * kFp4Shortfall;
    }
  } else {
    const Pack<std::uint8_t, 8> codes = eight_at<std::uint8_t>(w, output, input);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values.values[i] = w.format.encoding == Encoding::fp8 ? fp8_value(codes.values[i])
                                                            : static_cast<std::int8_t>(codes.values[i]);
    }
  }
  const float scale = *w.scale_at(output, input);
#pragma unroll
  for (float& value : values.values) value *= scale;
  return values;
}

}  // namespace ratoon::cuda
