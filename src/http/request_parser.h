#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "http/body.h"
#include "http/message.h"

namespace ratoon::http {

// Of a request's line and headers together, and of a chunk's header or the trailers.
constexpr std::size_t kMaxHeadBytes = 64 << 10;

// Parses one request, however its bytes are split.
class RequestParser {
 public:
  RequestParser();
  ~RequestParser();

  // These return how many bytes they took; the rest must be offered again, with more. They throw Refusal.
  std::size_t take_head(std::string_view bytes);
  std::size_t take_body(std::string_view bytes, Body& body);

  const RequestHead& head() const;  // as much of it as there is
  bool has_head() const;
  bool is_done() const;

 private:
  class Beast;
  std::unique_ptr<Beast> beast_;
  std::size_t head_bytes_ = 0;
};

}  // namespace ratoon::http
