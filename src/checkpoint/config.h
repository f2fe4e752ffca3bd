#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ratoon {

// A config.json, or an object inside one. A null counts as absent. A field of the wrong type, or one that is
// absent and has no fallback, is an InputError that names the file and the field. Python's bare NaN and
// Infinity are read as strings.
class Config {
 public:
  static Config read(const std::filesystem::path& path);
  static Config parse(std::string_view text, const std::string& source);

  bool has(const std::string& key) const;
  // Whether it is neither absent, false nor empty.
  bool is_set(const std::string& key) const;
  bool is_text(const std::string& key) const;
  // A whole number from 1 to `most`.
  int size(const std::string& key, std::optional<int> fallback = {}, int most = 1 << 24) const;
  // A positive number.
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  // Any number.
  std::optional<double> real(const std::string& key) const;
  // A token id or a list of them. Empty if absent.
  std::vector<int> ids(const std::string& key) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  // These are empty if absent.
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<std::optional<std::string>> texts_or_nulls(const std::string& key) const;
  std::vector<int> sizes(const std::string& key) const;
  std::vector<double> reals(const std::string& key) const;
  std::vector<Config> objects(const std::string& key) const;
  Config object(const std::string& key) const;
  std::vector<std::string> keys() const;

  // Rows of numbers of one length, of which there is at least one. A plain list is one row.
  std::vector<std::vector<double>> rows(const std::string& key) const;
  std::string json() const;

  // Throws "FILE: KEY `rule`, not VALUE".
  [[noreturn]] void refuse(const std::string& key, std::string_view rule) const;

 private:
  struct Node;
  explicit Config(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  std::shared_ptr<const Node> node_;
};

}  // namespace ratoon
