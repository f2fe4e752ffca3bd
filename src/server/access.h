#pragma once

#include <string>
#include <vector>

#include "http/message.h"

namespace ratoon {

// Who may use the server. Each check throws http::Refusal.
class Access {
 public:
  // An empty key is none. Throws InputError unless each origin is "*" or like "https://example.com:8443".
  Access(std::string api_key, const std::vector<std::string>& origins, std::string_view host,
         bool is_loopback);

  // Refuses pages of other sites. Returns the headers that let an allowed one read the response.
  http::Headers check_browser(const http::RequestHead& request) const;
  void check_key(const http::RequestHead& request) const;

  // For a protocol that carries the key in its own way.
  bool has_key() const { return !api_key_.empty(); }
  bool admits(std::string_view key) const;

 private:
  bool is_allowed(const std::string& origin) const;
  void check_host(const std::string& host, bool has_origin) const;

  std::string api_key_;
  std::vector<std::string> origins_;
  std::vector<std::string> names_;  // that this server goes by
  bool checks_host_;
};

// Whether a browser asks what it may send, and the answer.
bool is_preflight(const http::RequestHead& request);
http::Headers preflight_headers(const http::RequestHead& request);

}  // namespace ratoon
