#pragma once

#include "device/kv_format.h"

namespace ratoon::cuda {

// `device` is a GPU. This header needs no toolkit.
void store_kv(Device& device, const KvLayout& layout, Tensor k, Tensor v, const SlotTensors& slots,
              Indices kv_rows);

}  // namespace ratoon::cuda
