#pragma once

#include <fmt/core.h>

#include <utility>

#include "ratoon/error.h"

namespace ratoon {

template <class E = InputError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw E(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace ratoon
