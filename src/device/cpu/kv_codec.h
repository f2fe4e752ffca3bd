// Encodes and decodes heads of quantised keys and values.
#pragma once

#include "device/kv_format.h"

namespace ratoon::cpu {

class CpuDevice;

// tq4's rotation and its inverse, in place.
void rotate_head(float* x, int head_dim);
void unrotate_head(float* x, int head_dim);

// A tq4 head comes out still rotated.
void decode_head(const KvLayout& layout, const void* row, int head, float* out);

void store_kv(CpuDevice& device, const KvLayout& layout, Tensor k, Tensor v, const SlotTensors& slots,
              Indices kv_rows);

}  // namespace ratoon::cpu
