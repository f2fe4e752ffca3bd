#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/json.h"

namespace ratoon {

// A place in a user's JSON, such as `refund.json: questions.team.criteria`, and the rules that a
// value there can be held to. A broken rule is an InputError that names the place, the rule and the value.
class Field {
 public:
  explicit Field(std::string_view source) : source_(source) {}

  Field operator[](std::string_view key) const;
  Field operator[](std::size_t index) const;

  // As a message starts.
  std::string name() const { return path_.empty() ? source_ : source_ + ": " + path_; }

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> rule, Args&&... args) const {
    fail("{}: {}", name(), fmt::format(rule, std::forward<Args>(args)...));
  }

  void require_object(const Json& value) const;
  // An object with no keys but these.
  void require_object(const Json& value, std::initializer_list<std::string_view> keys) const;
  // The member that an object at this place must have.
  const Json& member(const Json& object, const std::string& key) const;
  const std::string& string(const Json& value) const;

  void require_utf8(std::string_view text) const;
  // UTF-8, and not blank.
  void require_text(std::string_view text) const;

 private:
  std::string source_;
  std::string path_;
};

// A value as JSON, cut to a length that suits an error message.
std::string excerpt(const Json& value);

}  // namespace ratoon
