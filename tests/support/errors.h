#pragma once

#include <gmock/gmock.h>

#include "ratoon/error.h"

namespace ratoon::test {

// Matches a callable that throws E with every one of `parts` in its message.
template <class E = InputError, class... Parts>
auto throws(const Parts&... parts) {
  return ::testing::ThrowsMessage<E>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

}  // namespace ratoon::test
