#include "http/reply_socket.h"

#include <algorithm>

namespace ratoon::http {
namespace {

using namespace std::string_view_literals;

constexpr int kMoreFlag = 1, kLongFlag = 2, kCommandFlag = 4;
constexpr std::size_t kGreetingBytes = 64, kMaxCommandBytes = 4096, kMaxHops = 16, kMaxHopBytes = 255;
// A signature, version 3.0, and the mechanism without security.
constexpr std::string_view kGreeting = "\xFF\0\0\0\0\0\0\0\0\x7F\3\0NULL\0"sv;

}  // namespace

ReplySocket::ReplySocket(Connection& connection, BodyBudget& budget)
    : wire_(connection), budget_(budget), timeouts_(connection.timeouts()) {
  connection.leave_http();
}

std::string ReplySocket::read_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  for (std::size_t had = 0; had < count;)
    had += wire_.read(std::span(bytes).subspan(had), deadline_, [] { throw Wire::Stopped{}; });
  return bytes;
}

ReplySocket::Frame ReplySocket::read_frame() {
  const int flags = static_cast<unsigned char>(read_bytes(1)[0]);
  if (std::exchange(is_idle_, false)) {
    start_ = Clock::now();
    deadline_ = start_ + timeouts_.client;
  }
  if (flags > (kMoreFlag | kLongFlag | kCommandFlag))
    fail<Broken>("a frame has the unknown flags {:#x}", flags);
  Frame frame{(flags & kCommandFlag) != 0, (flags & kMoreFlag) != 0, 0};
  for (const char byte : read_bytes((flags & kLongFlag) != 0 ? 8 : 1))
    frame.size = frame.size << 8 | static_cast<unsigned char>(byte);
  return frame;
}

std::string ReplySocket::read_command(const Frame& frame) {
  if (!frame.is_command || frame.size > kMaxCommandBytes)
    fail<Broken>("a command of at most {} bytes was expected", kMaxCommandBytes);
  return read_bytes(frame.size);
}

void ReplySocket::write_frame(int flags, std::string_view bytes) {
  const bool is_long = bytes.size() > 255;
  std::string head(1, static_cast<char>(is_long ? flags | kLongFlag : flags));
  for (int shift = is_long ? 56 : 0; shift >= 0; shift -= 8) head += static_cast<char>(bytes.size() >> shift);
  wire_.write(head);
  wire_.write(bytes);
  if ((flags & kMoreFlag) == 0) wire_.flush();
}

// The peer checks that its kind of socket goes with ours.
void ReplySocket::greet() {
  deadline_ = Clock::now() + timeouts_.header;
  wire_.write(kGreeting);
  wire_.write(std::string(kGreetingBytes - kGreeting.size(), '\0'));
  wire_.flush();
  const std::string theirs = read_bytes(kGreetingBytes);
  if ((theirs[9] & 1) == 0 || theirs[10] < 3 || theirs.substr(12, 5) != kGreeting.substr(12))
    fail<Broken>("a ZeroMQ client must speak ZMTP 3, without PLAIN or CURVE");
  write_frame(kCommandFlag, "\5READY\13Socket-Type\0\0\0\3REP"sv);
  if (!read_command(read_frame()).starts_with("\5READY")) fail<Broken>("the first command must be READY");
}

void ReplySocket::idle() {
  is_idle_ = true;
  deadline_ = idle_until_;
}

std::string_view ReplySocket::read_request() {
  body_.reset();
  envelope_.clear();
  idle();
  const auto next_frame = [&] {
    for (Frame frame = read_frame();; frame = read_frame()) {
      if (!frame.is_command) return frame;
      // A heartbeat has two bytes for its lifetime, and then what it wants back.
      if (const std::string command = read_command(frame);
          command.size() >= 7 && command.starts_with("\4PING"))
        write_frame(kCommandFlag, "\4PONG" + command.substr(7));
      if (envelope_.empty()) idle();
    }
  };
  while (envelope_.empty() || !envelope_.back().empty()) {
    const Frame frame = next_frame();
    if (!frame.has_more || frame.size > kMaxHopBytes || envelope_.size() == kMaxHops)
      fail<Broken>("a request must follow an empty frame, as a REQ socket sends it");
    envelope_.push_back(read_bytes(frame.size));
  }

  // A peer that is still sending hears nothing, so a request that is refused is read to its end.
  constexpr std::uint64_t kPiece = 64 << 10;
  std::optional<Refusal> refusal;
  Body body(budget_);
  for (bool has_more = true; has_more;) {
    const Frame frame = next_frame();
    has_more = frame.has_more;
    if (has_more) refusal.emplace(400, "a request must be one frame");
    if (frame.size > budget_.each())
      refusal.emplace(413, fmt::format("a message may have at most {} bytes, got {}; see --max-body-mb",
                                       budget_.each(), frame.size));
    for (std::uint64_t left = frame.size; left > 0; left -= std::min(left, kPiece)) {
      const std::string piece = read_bytes(std::min(left, kPiece));
      try {
        if (!refusal) body.append(piece);
      } catch (const Refusal& full) {
        refusal.emplace(full);
      }
    }
  }
  if (refusal) throw Refusal(*refusal);
  return body_.emplace(std::move(body)).bytes();
}

std::optional<std::string_view> ReplySocket::receive(Clock::time_point idle_until) try {
  idle_until_ = idle_until;
  if (!std::exchange(greeted_, true)) greet();
  return read_request();
} catch (const Wire::Stopped& stopped) {
  if (stopped.is_late && !is_idle_) fail<Broken>("a message took too long to arrive; see --client-timeout");
  return std::nullopt;
}

void ReplySocket::send(std::string_view reply) {
  for (const std::string& frame : envelope_) write_frame(kMoreFlag, frame);
  write_frame(0, reply);
}

}  // namespace ratoon::http
