#pragma once

#include "models/loader.h"

namespace ratoon {

// Cuts RGB images into square patches, on the device. Each becomes a row of its pixels and then zeros.
class Patches {
 public:
  Patches(Loader& load, int side, int max_rows, int cols, int max_pixels);

  int max_rows() const { return rows_.rows; }
  void place(int row, PatchPlace place) { places_[row] = place; }
  // The images, one after another, and the places.
  void send(Device& device, std::span<const float> values) const;
  Tensor cut(Device& device, int rows) const;

 private:
  int side_;
  std::vector<PatchPlace> places_;
  OwnedTensor rows_, values_, sent_places_;
};

}  // namespace ratoon
