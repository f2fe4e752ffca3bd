#include "text/token_memo.h"

#include <utility>

namespace ratoon {
namespace {

constexpr std::size_t kEntryOverhead = 160;  // bytes of the map's node and the allocator's headers

std::size_t hash_of(std::string_view salt, std::string_view text) {
  const std::hash<std::string_view> hash;
  return hash(salt) * 31 + hash(text);
}

}  // namespace

bool TokenMemo::recall(std::string_view salt, std::string_view text, std::vector<Token>& tokens) {
  const std::size_t hash = hash_of(salt, text);
  const std::lock_guard lock(mutex_);
  for (Generation* generation : {&young_, &old_}) {
    const auto found = generation->find(hash);
    if (found == generation->end() || found->second.salt != salt || found->second.text != text) continue;
    tokens.insert(tokens.end(), found->second.tokens.begin(), found->second.tokens.end());
    if (generation == &old_) add(hash, std::move(old_.extract(found).mapped()));
    return true;
  }
  return false;
}

void TokenMemo::keep(std::string_view salt, std::string_view text, std::span<const Token> tokens) {
  const std::size_t hash = hash_of(salt, text);
  Entry entry{std::string(salt), std::string(text), {tokens.begin(), tokens.end()}};
  const std::lock_guard lock(mutex_);
  add(hash, std::move(entry));
}

void TokenMemo::add(std::size_t hash, Entry entry) {
  const std::size_t bytes =
      kEntryOverhead + entry.salt.size() + entry.text.size() + entry.tokens.size() * sizeof(Token);
  if (bytes > generation_bytes_) return;
  if (young_bytes_ + bytes > generation_bytes_) {
    old_ = std::exchange(young_, {});
    young_bytes_ = 0;
  }
  young_bytes_ += bytes;
  young_.insert_or_assign(hash, std::move(entry));
}

}  // namespace ratoon
