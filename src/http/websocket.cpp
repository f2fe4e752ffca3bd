#include "http/websocket.h"

#include <utility>  // which Boost 1.74 needs and omits
//
#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/beast/core/buffers_range.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/websocket/stream.hpp>
#include <vector>

#include "http/wire.h"

namespace ratoon::http {
namespace {

namespace asio = boost::asio;
namespace ws = boost::beast::websocket;
using boost::beast::error_code;

constexpr std::size_t kFirstRoom = 64 << 10;
// Each byte of a message stands for this much memory, since its arrays are copied and converted.
constexpr std::size_t kMessageGrowth = 8;

// A wire as Beast's synchronous stream. Reading stops by an exception and not by an error code, after which
// Beast would no longer write the reason.
struct BeastWire {
  using executor_type = asio::io_context::executor_type;

  explicit BeastWire(Connection& connection) : wire(connection) {}

  // Beast makes a timer on it, which only its asynchronous calls use.
  static executor_type get_executor() {
    static asio::io_context unused;
    return unused.get_executor();
  }

  template <class Buffers>
  std::size_t read_some(const Buffers& buffers, error_code& error) {
    error = {};
    // A closing socket awaits no answer, since the listener lingers.
    if (on_wake == nullptr) error = asio::error::eof;
    if (error) return 0;
    const asio::mutable_buffer first = *asio::buffer_sequence_begin(buffers);
    return wire.read({static_cast<char*>(first.data()), first.size()}, deadline, *on_wake);
  }

  template <class Buffers>
  std::size_t write_some(const Buffers& buffers, error_code& error) {
    error = {};
    for (const asio::const_buffer piece : boost::beast::buffers_range_ref(buffers)) {
      wire.write({static_cast<const char*>(piece.data()), piece.size()});
    }
    return asio::buffer_size(buffers);
  }

  // Beast asks for these, and does not call them.
  template <class Buffers>
  std::size_t read_some(const Buffers& buffers);
  template <class Buffers>
  std::size_t write_some(const Buffers& buffers);

  friend void teardown(boost::beast::role_type, BeastWire&, error_code& error) { error = {}; }

  Wire wire;
  Clock::time_point deadline;
  const std::function<void()>* on_wake = nullptr;
};

}  // namespace

struct WebSocket::Impl {
  Impl(Connection& connection, BodyBudget& budget)
      : stream(connection),
        time_limit(connection.timeouts().client),
        size_limit(budget.each()),
        charge(budget) {}

  void accept(const RequestHead& head, const Headers& headers);
  std::optional<Message> read();
  void grow();
  void write(std::string_view bytes, bool is_binary);

  ws::stream<BeastWire, false> stream;
  BeastWire& link = stream.next_layer();
  std::chrono::milliseconds time_limit;
  std::size_t size_limit;
  // Messages land here, and are unmasked in place. It is kept, since fresh pages cost more than a copy.
  std::shared_ptr<std::vector<char>> room = std::make_shared<std::vector<char>>();
  Body charge;  // for the room
};

void WebSocket::Impl::accept(const RequestHead& head, const Headers& headers) {
  namespace beast_http = boost::beast::http;
  beast_http::request<beast_http::empty_body> request;
  request.method_string(head.method);
  request.version(head.is_http_1_0 ? 10 : 11);
  for (const char* name : {"host", "connection", "upgrade", "sec-websocket-key", "sec-websocket-version"}) {
    if (!head.header(name).empty()) request.set(name, std::string(head.header(name)));
  }
  stream.set_option(ws::stream_base::decorator([headers](ws::response_type& response) {
    response.set("Server", "ratoon");
    for (const auto& [name, value] : headers) response.set(name, value);
  }));
  stream.auto_fragment(false);
  stream.read_message_max(0);  // Beast would close without a word
  error_code error;
  stream.accept(request, error);
  if (error) throw Refusal(426, error.message());
}

std::optional<WebSocket::Message> WebSocket::Impl::read() {
  link.deadline = Clock::time_point::max();
  // The wait is for one byte, since the last message may be in use until then.
  char first = 0;
  error_code error;
  std::size_t size = stream.read_some(asio::buffer(&first, 1), error);
  if (error) return std::nullopt;
  const Clock::time_point start = Clock::now();
  link.deadline = start + time_limit;
  if (room.use_count() > 1) room = std::make_shared<std::vector<char>>(room->size());
  if (room->empty()) grow();
  room->front() = first;
  while (!stream.is_message_done()) {
    if (size == room->size() && size <= size_limit) grow();
    // A client that is still sending hears nothing, so too large a message is read to its end.
    const std::size_t offset = size > size_limit ? 0 : size;
    size += stream.read_some(asio::buffer(room->data() + offset, room->size() - offset), error);
    if (error) return std::nullopt;
  }
  if (size > size_limit) {
    refuse(413, "a message may have at most {} bytes, got {}; see --max-body-mb", size_limit, size);
  }
  if (stream.got_text()) refuse(400, "a message must be binary, got text");
  return Message{{room->data(), size}, room, start};
}

void WebSocket::Impl::grow() {
  const std::size_t size = std::min(std::max(2 * room->size(), kFirstRoom), size_limit + 1);
  charge.reserve_memory((size - room->size()) * kMessageGrowth);
  room->resize(size);
}

void WebSocket::Impl::write(std::string_view bytes, bool is_binary) {
  error_code closed;
  stream.binary(is_binary);
  stream.write(asio::buffer(bytes.data(), bytes.size()), closed);
}

WebSocket::WebSocket(Connection& connection, const Headers& headers, BodyBudget& budget)
    : impl_(std::make_unique<Impl>(connection, budget)) {
  impl_->accept(connection.head(), headers);
  connection.leave_http();
  impl_->link.wire.flush();
}

WebSocket::~WebSocket() = default;

std::optional<WebSocket::Message> WebSocket::receive(const std::function<void()>& on_wake) {
  impl_->link.on_wake = &on_wake;
  try {
    const std::optional<Message> message = impl_->read();
    impl_->link.wire.flush();  // a pong, or the answer to a close
    return message;
  } catch (const Wire::Stopped& stopped) {
    if (!stopped.is_late) return std::nullopt;
    refuse(408, "a message must arrive within {} s of its first byte",
           std::chrono::duration<double>(impl_->time_limit).count());
  }
}

void WebSocket::wake() { impl_->link.wire.wake(); }

// From `on_wake`, this is a write amid a read, which is how Beast's asynchronous calls may interleave too.
void WebSocket::send(std::string_view bytes) {
  impl_->write(bytes, true);
  impl_->link.wire.flush();
}

void WebSocket::close(Close code, std::string_view words) {
  if (!impl_->stream.is_open()) return;
  impl_->write(words, false);
  impl_->link.on_wake = nullptr;
  error_code unanswered;
  impl_->stream.close(static_cast<ws::close_code>(code), unanswered);
  impl_->link.wire.flush();
}

}  // namespace ratoon::http
