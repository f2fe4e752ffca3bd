#include "text/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "text/unicode.h"

namespace ratoon {
namespace {

constexpr Token kNoToken = -1;
constexpr std::uint64_t kNoPair = ~std::uint64_t{0};

std::uint64_t pack(std::uint32_t high, std::uint32_t low) { return std::uint64_t{high} << 32 | low; }

std::size_t slots_for(std::size_t count) { return std::bit_ceil(2 * count + 1); }

// A token of the word being merged, in a linked list.
struct Symbol {
  Token token;  // kNoToken once it has been merged into the one before
  int previous;
  int next;
  std::uint32_t rank = 0;  // of the merge with the next symbol, which gives `merged`
  Token merged = kNoToken;
};

}  // namespace

Vocabulary::Vocabulary(std::vector<std::string> entries)
    : entries_(std::move(entries)), slots_(slots_for(entries_.size()), kNoToken) {
  for (Token token = 0; token < size(); ++token) {
    if (!entries_[token].empty()) slots_[slot_of(entries_[token])] = token;
  }
}

std::size_t Vocabulary::slot_of(std::string_view bytes) const {
  for (std::size_t slot = std::hash<std::string_view>{}(bytes);; ++slot) {
    slot &= slots_.size() - 1;
    if (slots_[slot] == kNoToken || entries_[slots_[slot]] == bytes) return slot;
  }
}

std::optional<Token> Vocabulary::find(std::string_view bytes) const {
  const Token token = slots_[slot_of(bytes)];
  return token == kNoToken ? std::nullopt : std::optional(token);
}

Bpe::Bpe(Vocabulary vocabulary, std::span<const Merge> merges, bool ignore_merges)
    : vocabulary_(std::move(vocabulary)),
      rules_(slots_for(merges.size()), {kNoPair, 0, kNoToken}),
      ignore_merges_(ignore_merges) {
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = vocabulary_.find(std::string(1, static_cast<char>(byte))).value_or(kNoToken);
  }
  for (std::uint32_t rank = 0; rank < merges.size(); ++rank) {
    const std::uint64_t pair = pack(merges[rank].left, merges[rank].right);
    rules_[slot_of(pair)] = {pair, rank, merges[rank].result};
  }
}

std::size_t Bpe::slot_of(std::uint64_t pair) const {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  for (std::size_t slot = pair * kGoldenRatio >> 36;; ++slot) {
    slot &= rules_.size() - 1;
    if (rules_[slot].pair == pair || rules_[slot].pair == kNoPair) return slot;
  }
}

void Bpe::fall_back_to(const std::array<Token, 256>& byte_tokens) {
  byte_tokens_ = byte_tokens;
  by_characters_ = true;
}

void Bpe::encode(std::string_view word, std::vector<Token>& tokens) const {
  if (ignore_merges_) {
    if (const auto token = vocabulary_.find(word)) return tokens.push_back(*token);
  }
  const std::size_t start = tokens.size();
  while (!word.empty()) {
    const std::string_view part = by_characters_ ? word.substr(0, character_at(word, 0).size) : word;
    word.remove_prefix(part.size());
    if (const auto token = by_characters_ ? vocabulary_.find(part) : std::nullopt) {
      tokens.push_back(*token);
      continue;
    }
    for (const unsigned char byte : part) {
      if (byte_tokens_[byte] != kNoToken) tokens.push_back(byte_tokens_[byte]);
    }
  }
  merge(tokens, start);
}

void Bpe::merge(std::vector<Token>& tokens, std::size_t start) const {
  // Most words are too short to repay an allocation.
  thread_local std::pair<std::vector<Symbol>, std::vector<std::uint64_t>> scratch;
  std::vector<Symbol>& symbols = scratch.first;
  std::vector<std::uint64_t>& queue = scratch.second;  // a heap of rank and position, so ties go to the left
  symbols.clear();
  queue.clear();

  int count = 0;
  for (const Token token : std::span(tokens).subspan(start)) {
    symbols.push_back({token, count - 1, count + 1});
    ++count;
  }
  tokens.resize(start);
  const auto propose = [&](int position) {
    Symbol& symbol = symbols[position];
    symbol.merged = kNoToken;
    if (symbol.next == count) return;
    const Rule& rule = rules_[slot_of(pack(symbol.token, symbols[symbol.next].token))];
    if (rule.result == kNoToken) return;
    symbol.rank = rule.rank;
    symbol.merged = rule.result;
    queue.push_back(pack(rule.rank, position));
    std::ranges::push_heap(queue, std::greater{});
  };
  for (int position = 0; position < count; ++position) propose(position);

  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater{});
    const std::uint64_t proposal = queue.back();
    queue.pop_back();
    const auto position = static_cast<int>(proposal & 0xFFFFFFFF);
    Symbol& symbol = symbols[position];
    const bool is_stale =
        symbol.token == kNoToken || symbol.merged == kNoToken || symbol.rank != proposal >> 32;
    if (is_stale) continue;

    symbol.token = symbol.merged;
    symbols[symbol.next].token = kNoToken;
    symbol.next = symbols[symbol.next].next;
    if (symbol.next < count) symbols[symbol.next].previous = position;
    propose(position);
    if (symbol.previous >= 0) propose(symbol.previous);
  }
  for (int position = 0; position < count; position = symbols[position].next) {
    tokens.push_back(symbols[position].token);
  }
}

}  // namespace ratoon
