#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "ratoon/dtype.h"

namespace ratoon {

// A view of a row-major matrix, in host or device memory. A vector is one row.
struct Tensor {
  void* data = nullptr;
  DType type = DType::float32;
  int rows = 0;
  int cols = 0;
  std::int64_t stride = cols;  // elements from one row to the next

  explicit operator bool() const { return data != nullptr; }
  std::size_t row_bytes() const { return cols * size_of(type); }
  std::size_t bytes() const { return rows * row_bytes(); }

  void* at(std::int64_t row, std::int64_t col = 0) const {
    return static_cast<std::byte*>(data) + (row * stride + col) * static_cast<std::int64_t>(size_of(type));
  }
  Tensor slice_rows(int first, int count) const { return {at(first), type, count, cols, stride}; }
  Tensor slice_cols(int first, int count) const { return {at(0, first), type, rows, count, stride}; }
  Tensor top(int count) const { return slice_rows(0, count); }
};

// Shared ownership of memory, wherever it came from.
using Buffer = std::shared_ptr<void>;

// A view that keeps its memory alive.
struct OwnedTensor : Tensor {
  Buffer memory;
};

template <class T>
constexpr T ceil_div(T value, T step) {
  return (value + step - 1) / step;
}

template <class T>
constexpr T round_up(T value, T step) {
  return ceil_div(value, step) * step;
}

}  // namespace ratoon
