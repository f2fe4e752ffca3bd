#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/hub/settings.h"
#include "ratoon/error.h"

namespace ratoon::hub {

// A failure that trying again may cure.
class NetworkError : public Error {
 public:
  using Error::Error;
};

struct Request {
  std::string url;
  std::chrono::seconds patience;  // how long the server may stay silent
  std::uint64_t offset = 0;       // the first byte wanted

  // Takes each piece of a successful body with its position, which starts at 0 if the server cannot resume.
  // Without it, only the headers are asked for.
  std::function<void(std::uint64_t position, std::string_view bytes)> receive;
};

struct Response {
  long status = 0;
  std::string redirect;                        // an absolute URL, or empty
  std::map<std::string, std::string> headers;  // by lower-case name

  std::string header(const std::string& name) const;  // empty if absent
};

// Makes one request at a time, over connections that it keeps open. It follows no redirect by itself, and
// shows the token only to the endpoint's own scheme, host and port.
class Http {
 public:
  explicit Http(Settings settings);

  Response send(const Request& request);

 private:
  Settings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes all but unreserved characters and slashes.
std::string escape_path(std::string_view path);

}  // namespace ratoon::hub
