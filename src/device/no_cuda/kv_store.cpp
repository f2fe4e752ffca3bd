#include "device/cuda/kv_store.h"

#include "core/error.h"

namespace ratoon::cuda {

void store_kv(Device& device, const KvLayout& /*layout*/, Tensor /*k*/, Tensor /*v*/,
              const SlotTensors& /*slots*/, Indices /*kv_rows*/) {
  fail<DeviceError>("cannot store keys on {}: this program was built without CUDA", device.name());
}

}  // namespace ratoon::cuda
