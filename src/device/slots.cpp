#include "device/slots.h"

#include <cstdint>

#include "core/error.h"
#include "device/kv_format.h"
#include "device/kv_split.h"

namespace ratoon {
namespace {

std::vector<SlotPtrs> adopt(const std::string& name, const SiteSpec& site, std::vector<SlotPtrs> layers) {
  if (std::ssize(layers) != site.num_layers) {
    fail("site \"{}\": slots must be given for {} layers, not {}", name, site.num_layers, layers.size());
  }
  for (int i = 0; i < site.num_layers; ++i) {
    SlotPtrs& layer = layers[i];
    const auto require = [&](const char* role, const void* slot) {
      if (slot == nullptr || reinterpret_cast<std::uintptr_t>(slot) % 16 != 0) {
        fail("site \"{}\", layer {}: slot {} must be a pointer aligned to 16 bytes, not {}", name, i, role,
             slot);
      }
    };
    if (layer.o == nullptr) layer.o = layer.q;
    require("q", layer.q);
    require("o", layer.o);
    if (site.kv_site.empty()) {
      require("k", layer.k);
      require("v", layer.v);
    } else if (layer.k != nullptr || layer.v != nullptr) {
      fail("site \"{}\", layer {}: slots k and v must be null, since they are those of site \"{}\"", name, i,
           site.kv_site);
    }
  }
  return layers;
}

}  // namespace

SlotTensors slot_tensors(const SiteSpec& site, const SlotPtrs& slots, DType dtype) {
  const auto queries = [&](void* data) {
    return Tensor{data, dtype, site.batch_axis * site.max_q_seq, site.num_q_heads * site.head_dim};
  };
  const auto keys = [&](void* data) {
    const int rows = site.batch_axis * *site.max_kv_seq;
    if (is_quantised(site)) return Tensor{data, DType::float32, rows, kv_layout(site).row_bytes() / 4};
    return Tensor{data, dtype, rows, site.num_kv_heads * site.head_dim};
  };
  return {queries(slots.q), keys(slots.k), keys(slots.v), queries(slots.o)};
}

SlotBytes slot_bytes(const AttentionSpec& spec, DType dtype, bool gpu) {
  SlotBytes bytes;
  for (const std::string& name : spec.sites()) {
    const SiteSpec& site = spec.site(name);
    const SlotTensors shapes = slot_tensors(site, {}, dtype);
    bytes.queries += 2 * shapes.q.bytes() * (site.share_q ? 1 : site.num_layers);
    if (gpu) bytes.queries += partial_bytes(site, dtype);
    if (site.kv_site.empty()) bytes.kv += 2 * shapes.k.bytes() * site.num_layers;
  }
  return bytes;
}

Slots::Slots(Device& device, const AttentionSpec& spec, const CallerSlots& given) {
  for (const auto& [name, layers] : given) slots_[name] = adopt(name, spec.site(name), layers);
  for (const std::string& name : spec.sites()) {
    const SiteSpec& site = spec.site(name);
    if (!slots_.contains(name)) slots_[name] = allocate(device, site);
    if (site.kv_site.empty()) continue;
    for (int i = 0; i < site.num_layers; ++i) {
      slots_[name][i].k = at(site.kv_site, i).k;
      slots_[name][i].v = at(site.kv_site, i).v;
    }
  }
}

std::vector<SlotPtrs> Slots::allocate(Device& device, const SiteSpec& site) {
  const SlotTensors shapes = slot_tensors(site, {}, device.dtype());
  // One allocation for each role, since a device rounds each of them up.
  const auto allocate_layers = [&](const Tensor& shape, int layers) {
    owned_.push_back(device.allocate(shape.bytes() * layers));
    const std::size_t step = layers > 1 ? shape.bytes() : 0;
    return [base = static_cast<std::byte*>(owned_.back().get()), step](int i) { return base + i * step; };
  };
  std::vector<SlotPtrs> layers(site.num_layers);
  for (const auto role : {&SlotPtrs::q, &SlotPtrs::o}) {
    const auto slot = allocate_layers(shapes.q, site.share_q ? 1 : site.num_layers);
    for (int i = 0; i < site.num_layers; ++i) layers[i].*role = slot(i);
  }
  if (!site.kv_site.empty()) return layers;
  for (const auto role : {&SlotPtrs::k, &SlotPtrs::v}) {
    const auto slot = allocate_layers(shapes.k, site.num_layers);
    for (int i = 0; i < site.num_layers; ++i) layers[i].*role = slot(i);
  }
  return layers;
}

}  // namespace ratoon
