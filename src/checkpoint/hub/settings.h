#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace ratoon::hub {

// The environment variables that Hugging Face's own clients obey.
struct Settings {
  std::filesystem::path cache;
  std::string endpoint;   // without a final slash
  std::string token;      // may be empty
  std::string ca_file;    // empty for the system's
  std::string ca_folder;  // likewise
  bool offline = false;
  bool progress = true;
  std::chrono::seconds patience{30};  // how long a server may stay silent

  static Settings from_environment();
};

// Expands a leading "~", which a shell leaves alone in quotes and after "--flag=".
std::filesystem::path expand_home(const std::string& path);

}  // namespace ratoon::hub
