#pragma once

#include <string>

#include "checkpoint/quantisation.h"
#include "checkpoint/tensor_index.h"
#include "core/host_matrix.h"

namespace ratoon {

// The tensors that hold a linear layer's weights. Their names and types tell the layout:
//
//                              codes            for each 16 inputs   scales
//   FP8                        weight, E4M3                          weight_scale or weight_scale_inv
//   NVFP4, ModelOpt            weight, U8       weight_scale         weight_scale_2
//   NVFP4, compressed-tensors  weight_packed    weight_scale         weight_global_scale, which divides
class StoredMatrix {
 public:
  static bool exists(const TensorIndex& index, const std::string& module);

  // Reads nothing. A missing or misshapen tensor is an InputError, and so is one that the layout does not
  // explain, since it may change what the weights mean.
  StoredMatrix(const TensorIndex& index, const std::string& module, int outputs, int inputs,
               Quantisation::Scheme scheme);

  const WeightFormat& format() const { return format_; }
  // Maps the codes. A weight that is no number, or a negative scale, is an InputError.
  HostMatrix read() const;

 private:
  void find_fp8_scales(const TensorIndex& index, const std::string& module, Quantisation::Scheme scheme);
  void find_nvfp4_scales(const TensorIndex& index, const std::string& module);
  std::vector<float> scales_by_row() const;

  int outputs_;
  int inputs_;
  bool packed_;  // by compressed-tensors
  WeightFormat format_;
  const FileTensor* codes_ = nullptr;
  const FileTensor* group_scales_ = nullptr;
  const FileTensor* scales_ = nullptr;
  int rows_per_scale_ = outputs_;
};

}  // namespace ratoon
