// Keys and values in fewer bits, at sites whose extra["kv_format"] is "fp8" or "tq4".
#pragma once

#include "device/kv_codes.h"
#include "device/slots.h"

namespace ratoon {

bool is_quantised(const SiteSpec& site);
KvLayout kv_layout(const SiteSpec& site);

// Encodes row i of `k` and of `v` into row kv_rows[i] of a quantised site's slots, unless that is negative.
// They have the activation type, and strides that are multiples of 8. It is one launch, which a graph can
// capture.
void store_kv(Device& device, const SiteSpec& site, Tensor k, Tensor v, const SlotTensors& slots,
              Indices kv_rows);

}  // namespace ratoon
