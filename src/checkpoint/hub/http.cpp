#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <exception>
#include <utility>

#include "core/error.h"
#include "core/interrupt.h"
#include "ratoon/version.h"

namespace ratoon::hub {
namespace {

// "https://host:port" of a URL.
std::string_view origin_of(std::string_view url) { return url.substr(0, url.find('/', url.find("//") + 2)); }

// What libcurl's callbacks share during one request.
struct Exchange {
  CURL* curl;
  const Request& request;
  Response response;
  std::uint64_t received = 0;
  std::exception_ptr failure;  // an exception cannot pass through libcurl

  void on_header(std::string_view line) {
    if (line.starts_with("HTTP/")) response.headers.clear();  // those were a proxy's
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string name(line.substr(0, colon));
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    std::string value(line.substr(colon + 1));
    value.erase(value.find_last_not_of(" \t\r\n") + 1);
    response.headers[name] = value.erase(0, value.find_first_not_of(" \t"));
  }

  void on_body(std::string_view bytes) {
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    if (response.status != 200 && response.status != 206) return;
    request.receive((response.status == 206 ? request.offset : 0) + received, bytes);
    received += bytes.size();
  }
};

template <void (Exchange::*Handle)(std::string_view)>
std::size_t callback(char* data, std::size_t /*one*/, std::size_t count, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  try {
    (exchange.*Handle)({data, count});
    return count;
  } catch (...) {
    exchange.failure = std::current_exception();
    return 0;
  }
}

// Is called at least once a second, also while nothing arrives.
int on_tick(void* context, curl_off_t /*expected*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
            curl_off_t /*sent*/) {
  try {
    check_interrupt();
    return 0;
  } catch (...) {
    static_cast<Exchange*>(context)->failure = std::current_exception();
    return 1;
  }
}

template <class Value>
void set(CURL* curl, CURLoption option, Value value) {
  if (const CURLcode code = curl_easy_setopt(curl, option, value); code != CURLE_OK) {
    fail<Error>("libcurl refused option {}: {}", static_cast<int>(option), curl_easy_strerror(code));
  }
}

void set_connection_options(CURL* curl, const Settings& settings, std::chrono::seconds patience) {
  set(curl, CURLOPT_USERAGENT, fmt::format("ratoon/{}", version()).c_str());
  set(curl, CURLOPT_NOSIGNAL, 1L);
  set(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  set(curl, CURLOPT_CONNECTTIMEOUT, static_cast<long>(patience.count()));
  set(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(patience.count()));
  set(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  set(curl, CURLOPT_QUICK_EXIT, 1L);  // or a timeout would still wait for a silent name server
#endif
  if (!settings.ca_file.empty()) set(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty()) set(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Http::Http(Settings settings) : settings_(std::move(settings)), curl_(nullptr, curl_easy_cleanup) {}

Response Http::send(const Request& request) {
  // Messages give only the origin, since the rest of a download's address may hold a signature.
  const std::string_view origin = origin_of(request.url);
  if (!origin.starts_with("https://") && !origin.starts_with("http://")) {
    fail<Error>("{} redirects to \"{}\", which is not an HTTP address", settings_.endpoint, origin);
  }
  if (!curl_) curl_.reset(curl_easy_init());
  if (!curl_) fail<Error>("libcurl cannot be started");

  CURL* curl = curl_.get();
  Exchange exchange{curl, request};
  std::array<char, CURL_ERROR_SIZE> detail{};
  set_connection_options(curl, settings_, request.patience);
  set(curl, CURLOPT_URL, request.url.c_str());
  set(curl, CURLOPT_ERRORBUFFER, detail.data());
  set(curl, CURLOPT_HEADERFUNCTION, callback<&Exchange::on_header>);
  set(curl, CURLOPT_HEADERDATA, &exchange);
  set(curl, CURLOPT_WRITEFUNCTION, callback<&Exchange::on_body>);
  set(curl, CURLOPT_WRITEDATA, &exchange);
  set(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
  set(curl, CURLOPT_XFERINFODATA, &exchange);
  set(curl, CURLOPT_NOPROGRESS, 0L);
  if (!request.receive) {
    set(curl, CURLOPT_NOBODY, 1L);
    set(curl, CURLOPT_TIMEOUT, static_cast<long>(request.patience.count()));
  }
  if (request.offset > 0) set(curl, CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
  if (!settings_.token.empty() && origin == origin_of(settings_.endpoint)) {
    set(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange.response.status);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) exchange.response.redirect = redirect;
  curl_easy_reset(curl);  // forgets the token and this frame's addresses, but keeps the connection

  if (exchange.failure) std::rethrow_exception(exchange.failure);
  if (code == CURLE_OK) return std::move(exchange.response);
  const char* reason = detail[0] != '\0' ? detail.data() : curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    fail<Error>("{}: {}; SSL_CERT_FILE names the certificates to trust", origin, reason);
  }
  fail<NetworkError>("{}: {}", origin, reason);
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) ||
                       std::string_view("-._~/").find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace ratoon::hub
