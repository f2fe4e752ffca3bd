#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <initializer_list>

#include "core/error.h"

namespace ratoon::hub {
namespace {

namespace fs = std::filesystem;

// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

bool is_true(std::string value) {
  for (char& c : value) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

std::string read_token(const fs::path& hub_home) {
  if (is_true(variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return "";
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) std::ifstream(expand_home(variable({"HF_TOKEN_PATH"}, hub_home / "token"))) >> token;
  // No token has spaces or line ends, but a pasted one often brings some, and they would break the request.
  std::erase_if(token, [](unsigned char c) { return c <= ' '; });
  return token;
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path user_cache = variable({"XDG_CACHE_HOME"}, "~/.cache");
  const fs::path hub_home = variable({"HF_HOME"}, user_cache / "huggingface");
  Settings settings{
      .cache = expand_home(variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home / "hub")),
      .endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co"),
      .token = read_token(hub_home),
      .ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
      .ca_folder = variable({"SSL_CERT_DIR"}),
      .offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})),
      .progress = !is_true(variable({"HF_HUB_DISABLE_PROGRESS_BARS"})),
  };

  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    fail("HF_ENDPOINT must start with https:// or http://, not \"{}\"", settings.endpoint);
  }

  const std::string timeout = variable({"HF_HUB_DOWNLOAD_TIMEOUT"});
  int seconds = 0;
  std::from_chars(timeout.data(), timeout.data() + timeout.size(), seconds);
  if (seconds > 0) settings.patience = std::chrono::seconds(std::min(seconds, 24 * 3600));
  return settings;
}

fs::path expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  std::string home = variable({"HOME"});
  if (home.empty()) {
    const passwd* user = ::getpwuid(::getuid());
    if (user == nullptr) return path;
    home = user->pw_dir;
  }
  return home + path.substr(1);
}

}  // namespace ratoon::hub
