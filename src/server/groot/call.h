// A client's message in GR00T's protocol: a msgpack map that names an endpoint.
#pragma once

#include <deque>
#include <memory>
#include <string_view>

#include "policy/npy.h"

namespace ratoon::groot {

constexpr std::int64_t kMaxBatch = 256;

// How a client writes, which is how it is answered.
struct Dialect {
  bool npy = false;      // an array is a .npy file, and not msgpack-numpy's map
  bool flat = false;     // keys are such as "state.arm", and not nested
  bool bare = false;     // as in N1.5, an observation has no options beside it, and actions no info
  bool batched = false;  // arrays start with an axis for the batch
};

// What `get_action` is given. Its arrays may be views of the message.
struct Batch {
  Dialect dialect;
  std::vector<PolicyRequest> requests;
  std::deque<StoredArray> kept;
};

// `bytes` must outlive it. All of these throw InputError.
class Call {
 public:
  explicit Call(std::string_view bytes);
  ~Call();

  std::string_view endpoint() const;
  std::string_view api_token() const;  // empty if there is none
  void read_batch(const RequestKeys& keys, Batch& batch) const;

 private:
  struct Unpacked;
  std::unique_ptr<Unpacked> message_;
};

}  // namespace ratoon::groot
