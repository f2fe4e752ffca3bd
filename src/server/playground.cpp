#include "server/playground.h"

#include <algorithm>
#include <array>

#include "server/http_exchange.h"

namespace ratoon {
namespace {

struct EmbeddedFile {
  std::string_view name, text;
};

constexpr auto kEmbeddedFiles = std::to_array<EmbeddedFile>({
#include "playground_files.inc"
});

// Nothing is inline or from elsewhere, and with trusted types no string can be made into markup.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

std::string_view media_type(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

}  // namespace

void serve_playground(HttpExchange& exchange) {
  const std::string_view path = exchange.path();
  const bool is_page = path == kPlaygroundPage;
  const std::string_view name = is_page ? "index.html" : path.substr(kPlaygroundFiles.size() - 1);
  const auto* file = std::ranges::find(kEmbeddedFiles, name, &EmbeddedFile::name);
  // The page's links are relative, so that it works below a proxy's prefix, but from no other path.
  if (file == kEmbeddedFiles.end() || name.ends_with(".html") != is_page) {
    http::refuse(404, "there is no file {}; the playground is at /", path);
  }
  exchange.add_headers({{"Content-Security-Policy", kPagePolicy},
                        {"X-Content-Type-Options", "nosniff"},
                        {"X-Frame-Options", "DENY"},
                        {"Cache-Control", "no-cache"}});
  exchange.respond_with_text(200, std::string(file->text), media_type(name));
}

}  // namespace ratoon
