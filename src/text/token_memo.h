#pragma once

#include <cstddef>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ratoon/token.h"

namespace ratoon {

// The tokens of texts that one tokenizer has encoded lately, since a client sends its whole conversation
// again on every turn. Threads may share it. A salt keeps tenants from timing each other's texts.
class TokenMemo {
 public:
  explicit TokenMemo(std::size_t max_bytes) : generation_bytes_(max_bytes / 2) {}

  // Appends the text's tokens, if they are known.
  bool recall(std::string_view salt, std::string_view text, std::vector<Token>& tokens);
  void keep(std::string_view salt, std::string_view text, std::span<const Token> tokens);

 private:
  struct Entry {
    std::string salt;
    std::string text;
    std::vector<Token> tokens;
  };
  using Generation = std::unordered_map<std::size_t, Entry>;  // by hash

  void add(std::size_t hash, Entry entry);

  const std::size_t generation_bytes_;
  std::mutex mutex_;
  // What is used moves to the young. When they are full they become the old, and the old are forgotten.
  Generation young_, old_;
  std::size_t young_bytes_ = 0;
};

}  // namespace ratoon
