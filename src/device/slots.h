#pragma once

#include "device/device.h"

namespace ratoon {

// What a backend allocates when it owns every slot.
struct SlotBytes {
  std::size_t kv = 0;
  std::size_t queries = 0;  // and outputs, and a GPU's scratch for split keys
};
SlotBytes slot_bytes(const AttentionSpec& spec, DType dtype, bool gpu = true);

// The slots of every site and layer: the caller's where given, the rest allocated on a device.
class Slots {
 public:
  Slots(Device& device, const AttentionSpec& spec, const CallerSlots& given);

  const SlotPtrs& at(std::string_view site, int layer) const { return slots_.find(site)->second[layer]; }

 private:
  std::vector<SlotPtrs> allocate(Device& device, const SiteSpec& site);

  std::map<std::string, std::vector<SlotPtrs>, std::less<>> slots_;
  std::vector<Buffer> owned_;
};

// One layer's slots as matrices, with a row for each token. The rows of a quantised site's K and V are
// opaque: they are typed float32 so that copy_rows moves them unchanged.
struct SlotTensors {
  Tensor q, k, v, o;
};
SlotTensors slot_tensors(const SiteSpec& site, const SlotPtrs& slots, DType dtype);

}  // namespace ratoon
