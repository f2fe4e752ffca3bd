#include "server/access.h"

#include <arpa/inet.h>

#include <algorithm>

namespace ratoon {
namespace {

// What follows an origin's scheme.
std::string_view authority_of(std::string_view origin) {
  const std::size_t end = origin.find("://");
  return end == std::string_view::npos || end == 0 ? "" : origin.substr(end + 3);
}

// Without the port, or an IPv6 address's brackets.
std::string name_in(std::string_view authority) {
  if (authority.starts_with('[')) return std::string(authority.substr(1, authority.find(']') - 1));
  return std::string(authority.substr(0, authority.find(':')));
}

bool is_address(const std::string& name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 || inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

// As a browser writes it.
std::string normal_origin(const std::string& given) {
  std::string origin = http::lower_case(given);
  if (origin == "*") return origin;
  if (origin.ends_with('/')) origin.pop_back();
  const std::string_view authority = authority_of(origin);
  if (authority.empty() || authority.find_first_of("/*?#@ ") != std::string_view::npos) {
    fail(R"(an allowed origin must be * or like https://example.com:8443, got "{}")", given);
  }
  if ((origin.starts_with("http:") && origin.ends_with(":80")) ||
      (origin.starts_with("https:") && origin.ends_with(":443"))) {
    origin.erase(origin.rfind(':'));
  }
  return origin;
}

// Takes a time that depends on the guess's length alone.
bool is_key(std::string_view guess, std::string_view key) {
  volatile std::size_t difference = guess.size() ^ key.size();
  for (std::size_t i = 0; i < guess.size(); ++i) {
    difference = difference | static_cast<unsigned char>(guess[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

std::string_view bearer_token(std::string_view authorization) {
  const std::size_t space = authorization.find(' ');
  const std::string scheme = http::lower_case(authorization.substr(0, space));
  // The second is openpi's.
  if (scheme != "bearer" && scheme != "api-key") return {};
  return authorization.substr(std::min(authorization.find_first_not_of(' ', space), authorization.size()));
}

}  // namespace

Access::Access(std::string api_key, const std::vector<std::string>& origins, std::string_view host,
               bool is_loopback)
    : api_key_(std::move(api_key)),
      names_{"localhost", http::lower_case(host)},
      checks_host_(is_loopback && api_key_.empty()) {
  for (const std::string& origin : origins) {
    origins_.push_back(normal_origin(origin));
    names_.push_back(name_in(authority_of(origins_.back())));
  }
}

http::Headers Access::check_browser(const http::RequestHead& request) const {
  const std::string host = http::lower_case(request.header("host"));
  const std::string origin = http::lower_case(request.header("origin"));
  if (checks_host_) check_host(host, !origin.empty());
  if (origin.empty()) return {};
  if (is_allowed(origin)) {
    return {{"Access-Control-Allow-Origin", std::string(request.header("origin"))},
            {"Access-Control-Expose-Headers", "*"},
            {"Vary", "Origin"}};
  }
  if (!host.empty() && authority_of(origin) == host) return {};
  http::refuse(403, R"(Origin: must be the server's own or given to --allow-origin, got "{}")", origin);
}

void Access::check_key(const http::RequestHead& request) const {
  if (api_key_.empty()) return;
  const std::string_view bearer = bearer_token(request.header("authorization"));
  const std::string_view plain = request.header("x-api-key");
  if (is_key(bearer, api_key_) || is_key(plain, api_key_)) return;
  http::refuse(401, "the API key is {}; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`",
               bearer.empty() && plain.empty() ? "missing" : "wrong");
}

bool Access::admits(std::string_view key) const { return !has_key() || is_key(key, api_key_); }

bool Access::is_allowed(const std::string& origin) const {
  return std::ranges::any_of(origins_,
                             [&](const std::string& allowed) { return allowed == "*" || allowed == origin; });
}

// A site can make its own name resolve to loopback, and its pages then pass for the same origin.
void Access::check_host(const std::string& host, bool has_origin) const {
  const std::string name = name_in(host);
  if (is_address(name) || name.ends_with(".localhost") || std::ranges::count(names_, name) > 0) return;
  // No public site has a name without a dot.
  if (!has_origin && name.find('.') == std::string::npos) return;
  http::refuse(403, R"(Host: must be localhost or an address unless the server has an --api-key, got "{}")",
               host);
}

bool is_preflight(const http::RequestHead& request) {
  return request.method == "OPTIONS" && !request.header("origin").empty();
}

http::Headers preflight_headers(const http::RequestHead& request) {
  return {{"Access-Control-Allow-Methods", "GET, POST"},
          {"Access-Control-Allow-Headers", std::string(request.header("access-control-request-headers"))},
          {"Access-Control-Allow-Private-Network", "true"},
          {"Access-Control-Max-Age", "600"}};
}

}  // namespace ratoon
