#pragma once

#include <stdexcept>

namespace ratoon {

/// The base of everything that Ratoon throws. A message names the thing, the rule and the value.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument or a file breaks a rule. The object that threw stays usable.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The cache that a model's sessions share is full. The call may succeed once one of them gives some up.
class CapacityError : public Error {
 public:
  using Error::Error;
};

/// The device failed or ran out of memory.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace ratoon
