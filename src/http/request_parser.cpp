#include "http/request_parser.h"

#include <boost/beast/http/basic_parser.hpp>
#include <limits>

namespace ratoon::http {

namespace beast = boost::beast;

class RequestParser::Beast : public beast::http::basic_parser<true> {
 public:
  Beast() {
    // The limits are ours to keep.
    header_limit(std::numeric_limits<std::uint32_t>::max());
    body_limit(std::numeric_limits<std::uint64_t>::max());
  }

  // One step: the head, a chunk's header or some of the body.
  std::size_t step(std::string_view bytes) {
    beast::error_code error;
    const std::size_t taken = put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
    if (error && error != beast::http::error::need_more) {
      refuse(400, "the request is not valid HTTP/1.1: {}", error.message());
    }
    return taken;
  }

  RequestHead head;
  bool has_head = false;
  Body* body = nullptr;

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;

  static std::string_view view(Text text) { return {text.data(), text.size()}; }

  void on_request_impl(beast::http::verb, Text method, Text target, int version, Code&) override {
    head.method = view(method);
    head.path = view(target).substr(0, target.find('?'));
    head.is_http_1_0 = version == 10;
  }

  void on_field_impl(beast::http::field field, Text name, Text value, Code&) override {
    if (has_head) return;  // a trailer
    if (field == beast::http::field::host && !head.header("host").empty())
      refuse(400, "Host: is given twice");
    // Beast would take any other coding to mean no body, and the body for the next request.
    if (field == beast::http::field::transfer_encoding && lower_case(view(value)) != "chunked") {
      refuse(400, R"(Transfer-Encoding: must be chunked, got "{}")", view(value));
    }
    head.headers.emplace_back(lower_case(view(name)), view(value));
  }

  void on_header_impl(Code&) override {
    has_head = true;
    head.keep_alive = !head.is_http_1_0 && keep_alive();
    if (const auto length = content_length()) head.content_length = *length;
  }

  std::size_t on_body_impl(Text piece, Code&) override {
    body->append(view(piece));
    return piece.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t, Text piece, Code& error) override {
    return on_body_impl(piece, error);
  }

  void on_response_impl(int, Text, int, Code&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, Code&) override {}
  void on_chunk_header_impl(std::uint64_t, Text, Code&) override {}
  void on_finish_impl(Code&) override {}
};

RequestParser::RequestParser() : beast_(std::make_unique<Beast>()) {}
RequestParser::~RequestParser() = default;

std::size_t RequestParser::take_head(std::string_view bytes) {
  const std::size_t room = kMaxHeadBytes - head_bytes_;
  const std::size_t taken = beast_->step(bytes.substr(0, room));
  head_bytes_ += taken;
  if (!has_head() && bytes.size() >= room) {
    refuse(431, "the request line and headers may have at most {} bytes", kMaxHeadBytes);
  }
  return taken;
}

std::size_t RequestParser::take_body(std::string_view bytes, Body& body) {
  beast_->body = &body;
  std::size_t taken = 0;
  while (!is_done() && taken < bytes.size()) {
    const std::size_t step = beast_->step(bytes.substr(taken));
    if (step == 0) break;
    taken += step;
  }
  if (!is_done() && bytes.size() - taken > kMaxHeadBytes) {
    refuse(400, "a chunk's header or the trailers may have at most {} bytes", kMaxHeadBytes);
  }
  return taken;
}

const RequestHead& RequestParser::head() const { return beast_->head; }
bool RequestParser::has_head() const { return beast_->has_head; }
bool RequestParser::is_done() const { return beast_->is_done(); }

}  // namespace ratoon::http
