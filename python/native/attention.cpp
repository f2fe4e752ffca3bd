#include "ratoon/attention.h"

#include <bit>

#include "calls.h"
#include "values.h"

namespace ratoon::python {
namespace {

struct HeldBackend {
  Held<AttentionBackend> backend;
  bool busy = false;
};

void* pointer_at(nb::handle address, std::string_view name) {
  return std::bit_cast<void*>(as<std::uintptr_t>(address, name));
}

std::uintptr_t address_of(void* pointer) { return std::bit_cast<std::uintptr_t>(pointer); }

nb::dict mapping_at(nb::handle value, std::string_view name) {
  if (!nb::hasattr(value, "keys")) refuse_type(name, "a mapping", value);
  nb::dict copy;
  copy.update(value);
  return copy;
}

SiteSpec site_of(const nb::dict& fields) {
  SiteSpec site;
  std::optional<double> scale;
  take(fields, "num_layers", site.num_layers);
  take(fields, "num_q_heads", site.num_q_heads);
  take(fields, "num_kv_heads", site.num_kv_heads);
  take(fields, "head_dim", site.head_dim);
  take(fields, "max_q_seq", site.max_q_seq);
  take(fields, "max_kv_seq", site.max_kv_seq);
  take(fields, "batch_axis", site.batch_axis);
  take(fields, "sliding_window", site.sliding_window);
  take(fields, "causal", site.causal);
  take(fields, "window_right", site.window_right);
  take(fields, "scale", scale);
  take(fields, "share_q", site.share_q);
  site.scale = scale;
  site.kv_site = as<std::optional<std::string>>(fields["kv_site"], "kv_site").value_or("");
  for (const auto [key, hint] : mapping_at(fields["extra"], "extra"))
    site.extra[as<std::string>(key, "a key of extra")] = as<std::string>(nb::str(hint), "a value of extra");
  return site;
}

AttentionSpec spec_of(const nb::dict& sites) {
  AttentionSpec spec;
  for (const auto [name, site] : sites)
    spec.add_site(as<std::string>(name, "a site's name"),
                  site_of(mapping_at(site.attr("__dict__"), "a site")));
  return spec;
}

SlotPtrs slots_of(const nb::dict& addresses) {
  SlotPtrs slots;
  for (const auto [key, address] : addresses) {
    const auto name = as<std::string>(key, "a slot's name");
    void** slot = name == "Q" ? &slots.q : name == "K" ? &slots.k : name == "V" ? &slots.v : &slots.o;
    if (slot == &slots.o && name != "O")
      fail("a layer's slots are Q, K, V and O, not {}", nb::repr(key).c_str());
    *slot = pointer_at(address, fmt::format("the address of {}", name));
  }
  return slots;
}

HeldBackend make_backend(const nb::dict& sites, const nb::dict& given, const nb::dict& slots) {
  const AttentionSpec spec = spec_of(sites);
  AttentionOptions options;
  take(given, "device", options.device);
  take(given, "dtype", options.dtype);
  take(given, "threads", options.threads);
  for (const auto [site, layers] : slots) {
    std::vector<SlotPtrs>& owned = options.slots[as<std::string>(site, "a site's name")];
    for (const nb::handle layer : layers) owned.push_back(slots_of(mapping_at(layer, "a layer's slots")));
  }
  const WithoutGil released;
  return {Held(make_attention_backend(spec, options))};
}

nb::dict slot_addresses(const HeldBackend& self, const std::string& site, nb::handle layer) {
  const SlotPtrs slots = self.backend.get().get_slot_ptrs(site, as<int>(layer, "layer_idx"));
  nb::dict addresses;
  addresses["Q"] = address_of(slots.q);
  addresses["K"] = address_of(slots.k);
  addresses["V"] = address_of(slots.v);
  addresses["O"] = address_of(slots.o);
  return addresses;
}

std::uintptr_t attend(HeldBackend& self, const std::string& site, const nb::dict& given) {
  const int layer = as<int>(given["layer_idx"], "layer_idx");
  const int q_seq = as<int>(given["q_seq"], "q_seq");
  const auto kv_seq = as<std::optional<int>>(given["kv_seq"], "kv_seq");
  const auto state_nk = as<std::optional<int>>(given["state_nk"], "state_nk");
  Stream stream = pointer_at(given["stream"], "stream");
  const Exclusive turn(self.busy, "an attention backend");
  const WithoutGil released;
  return address_of(self.backend.get().run(site, layer, q_seq, kv_seq, stream, state_nk));
}

}  // namespace

void bind_attention(nb::module_& module) {
  module.def("check_sites", [](const nb::dict& sites) { spec_of(sites); });
  nb::class_<HeldBackend>(module, "AttentionBackend")
      .def_static("make", &make_backend)
      .def("get_slot_ptrs", &slot_addresses, nb::arg(), nb::arg().none())
      .def("run", &attend);
}

}  // namespace ratoon::python
