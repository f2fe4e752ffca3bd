// A client's message in openpi's protocol: a msgpack map, in which NumPy's values are maps with a mark.
#pragma once

#include <deque>
#include <string_view>

#include "policy/request.h"

namespace ratoon::openpi {

// Its arrays are views of `bytes`, which must outlive it. Nil is as good as absent. What is neither text nor
// numbers has the dtype "|O", so that it is refused only if its key is used.
class Message {
 public:
  // Throws InputError.
  explicit Message(std::string_view bytes);
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  const PolicyRequest& request() const { return request_; }

 private:
  class Reader;

  PolicyRequest request_;
  std::deque<std::vector<std::byte>> numbers_;  // of scalars and lists
};

}  // namespace ratoon::openpi
