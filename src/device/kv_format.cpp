#include "device/kv_format.h"

#include "core/error.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/kv_codec.h"
#include "device/cuda/kv_store.h"

namespace ratoon {

bool is_quantised(const SiteSpec& site) { return kv_layout(site).format != KvFormat::plain; }

KvLayout kv_layout(const SiteSpec& site) {
  const auto found = site.extra.find("kv_format");
  KvLayout layout{KvFormat::plain, site.num_kv_heads, site.head_dim};
  if (found != site.extra.end()) layout.format = found->second == "fp8" ? KvFormat::fp8 : KvFormat::tq4;
  return layout;
}

void store_kv(Device& device, const SiteSpec& site, Tensor k, Tensor v, const SlotTensors& slots,
              Indices kv_rows) {
  if (!is_quantised(site)) fail("store_kv needs a site with a kv_format");
  if (auto* host = dynamic_cast<cpu::CpuDevice*>(&device)) {
    cpu::store_kv(*host, kv_layout(site), k, v, slots, kv_rows);
  } else {
    cuda::store_kv(device, kv_layout(site), k, v, slots, kv_rows);
  }
}

}  // namespace ratoon
