#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "text/field.h"

namespace ratoon {

// A checked view of a value in a request's body, which may be absent. Null counts as absent. A value of the
// wrong type is an InputError, and only then is its place worked out, so reading costs no names.
class BodyValue {
 public:
  explicit BodyValue(const Json& body) : body_(&body), value_(&body) {}

  explicit operator bool() const { return missing_ == nullptr && !value_->is_null(); }
  bool is_string() const { return *this && value_->is_string(); }
  bool is_array() const { return *this && value_->is_array(); }
  bool is_object() const { return *this && value_->is_object(); }
  bool is(std::string_view text) const { return is_string() && string() == text; }

  // What is absent has only absent members, and no elements.
  BodyValue operator[](const char* key) const;
  std::vector<BodyValue> elements() const;

  // These require a value.
  const Json& json() const;
  const Json& object() const;
  const std::string& string() const;

  std::string string_or(std::string_view fallback) const;
  std::optional<bool> boolean() const;
  std::optional<double> number() const;
  // One beyond an int counts as the greatest.
  std::optional<int> integer(int least, int most = std::numeric_limits<int>::max()) const;

  // "must be <expected>, got <this value>"
  [[noreturn]] void reject(std::string_view expected) const;
  Field field() const;

 private:
  const Json* body_;
  const Json* value_;
  const char* missing_ = nullptr;  // the key that `value_` lacks
};

}  // namespace ratoon
