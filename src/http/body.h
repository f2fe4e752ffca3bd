#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace ratoon::http {

// Each byte of a body stands for this much memory, since its text is copied, rendered and tokenized.
constexpr std::size_t kBodyGrowth = 32;

// The bytes that one body may have, and that all of them may have at once. Threads may share it.
class BodyBudget {
 public:
  BodyBudget(std::size_t each, std::size_t all) : each_(each), all_(all) {}

  std::size_t each() const { return each_; }
  // Refuses a body of this size if it can never fit.
  void check(std::uint64_t size) const;

 private:
  friend class Body;

  std::size_t each_, all_;
  std::atomic<std::size_t> used_ = 0;
};

// A request's body, which counts against a budget for as long as it lives.
class Body {
 public:
  explicit Body(BodyBudget& budget) : budget_(budget) {}
  Body(Body&& other) noexcept
      : budget_(other.budget_), bytes_(std::move(other.bytes_)), weight_(std::exchange(other.weight_, 0)) {}
  ~Body();

  std::string_view bytes() const { return bytes_; }
  // Throws Refusal: 413 if this body is too large, and 429 if all are.
  void append(std::string_view piece);
  // Counts memory that the request will take beyond what its bytes stand for. Throws likewise.
  void reserve_memory(std::size_t bytes);

 private:
  void add_weight(std::size_t bytes);

  BodyBudget& budget_;
  std::string bytes_;
  std::size_t weight_ = 0;  // its size, and what it has reserved in the same unit
};

enum class Coding { identity, gzip, zstd };

// Of a Content-Encoding header. Both of these throw Refusal.
Coding parse_coding(std::string_view name);
void decompress(Coding coding, std::string_view bytes, Body& body);

}  // namespace ratoon::http
