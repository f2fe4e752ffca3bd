#include "models/patches.h"

namespace ratoon {

Patches::Patches(Loader& load, int side, int max_rows, int cols, int max_pixels)
    : side_(side),
      places_(max_rows),
      rows_(load.scratch(max_rows, cols)),
      values_(load.scratch(max_pixels, 3, DType::float32)),
      sent_places_(load.scratch(max_rows, sizeof(PatchPlace) / sizeof(float), DType::float32)) {}

void Patches::send(Device& device, std::span<const float> values) const {
  device.upload(values.data(), values_.data, values.size_bytes());
  device.upload(places_.data(), sent_places_.data, sent_places_.bytes());
}

Tensor Patches::cut(Device& device, int rows) const {
  device.cut_patches(static_cast<const float*>(values_.data),
                     static_cast<const PatchPlace*>(sent_places_.data), side_, rows_.top(rows));
  return rows_.top(rows);
}

}  // namespace ratoon
