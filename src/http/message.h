#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"

namespace ratoon::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct RequestHead {
  std::string method;
  std::string path;  // without the query
  Headers headers;   // with names in lower case
  bool is_http_1_0 = false;
  bool keep_alive = false;
  std::optional<std::uint64_t> content_length;

  // The first of this name, in any case. Empty if absent.
  std::string_view header(std::string_view name) const;
};

struct Response {
  int status = 200;
  Headers headers;  // but those that frame the body
  std::string body;

  void set(std::string_view name, std::string_view value);
  // The status line and the headers, then `framing` and the empty line.
  std::string head(std::string_view framing) const;
};

// A request that is answered with an error's status.
class Refusal : public Error {
 public:
  Refusal(int status, const std::string& message) : Error(message), status(status) {}

  int status;
};

template <class... Args>
[[noreturn]] void refuse(int status, fmt::format_string<Args...> message, Args&&... args) {
  throw Refusal(status, fmt::format(message, std::forward<Args>(args)...));
}

// Of ASCII letters.
std::string lower_case(std::string_view text);

}  // namespace ratoon::http
