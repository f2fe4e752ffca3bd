// Requests and their bodies, without a socket.
#include <zlib.h>
#include <zstd.h>

#include "http/request_parser.h"
#include "support/errors.h"

namespace ratoon::http {
namespace {

using namespace std::string_literals;

auto refused(int status, const std::string& words) {
  return testing::AllOf(testing::Throws<Refusal>(testing::Field(&Refusal::status, status)),
                        test::throws<Refusal>(words));
}

struct Parsed {
  RequestHead head;
  std::string body, rest;
};

// Offers the bytes `step` at a time.
Parsed parse(std::string_view bytes, std::size_t step = 1 << 20) {
  BodyBudget budget(100, 100);
  Body body(budget);
  RequestParser parser;
  std::string pending;
  while (!parser.is_done() && !bytes.empty()) {
    pending += bytes.substr(0, step);
    bytes.remove_prefix(std::min(step, bytes.size()));
    if (!parser.has_head()) pending.erase(0, parser.take_head(pending));
    if (parser.has_head()) pending.erase(0, parser.take_body(pending, body));
  }
  EXPECT_TRUE(parser.is_done());
  return {parser.head(), std::string(body.bytes()), pending.append(bytes)};
}

TEST(RequestParser, ReadsTheSameHoweverTheBytesAreSplit) {
  for (const char* rest :
       {"Content-Length: 11\r\n\r\nhello world",
        "Transfer-Encoding: Chunked\r\n\r\n5;a=b\r\nhello\r\n6\r\n world\r\n0\r\nOrigin: x\r\n\r\n"}) {
    const std::string request = "POST /a/b?beta=true HTTP/1.1\r\nX-Api-Key:  k \r\n"s + rest + "NEXT";
    for (std::size_t step = 1; step <= request.size(); ++step) {
      const Parsed parsed = parse(request, step);
      EXPECT_EQ(parsed.head.method + " " + parsed.head.path, "POST /a/b");
      EXPECT_EQ(parsed.head.header("X-API-key"), "k");
      EXPECT_EQ(parsed.head.header("origin"), "") << "a trailer is no header";
      EXPECT_EQ(parsed.body, "hello world");
      EXPECT_EQ(parsed.rest, "NEXT");
    }
  }
}

TEST(RequestParser, RefusesWhatCouldBeFramedInTwoWays) {
  for (const char* headers :
       {"Content-Length: 1\r\nContent-Length: 2", "Content-Length: -1",
        "Content-Length: 99999999999999999999", "Content-Length: 1\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 1", "Transfer-Encoding: gzip",
        "Transfer-Encoding: gzip, chunked", "Content-Length : 1", "A: b\nC: d", "Host: a\r\nHost: b",
        "Transfer-Encoding: chunked\r\n\r\nxyz"}) {
    EXPECT_THAT([&] { parse("POST / HTTP/1.1\r\n"s + headers + "\r\n\r\n"); }, refused(400, "")) << headers;
  }
  for (const char* line : {"\x16\x03\x01 hello", "PRI * HTTP/2.0", "GET /", "GET /a b HTTP/1.1"}) {
    EXPECT_THAT([&] { parse(line + "\r\n\r\n"s); }, refused(400, "not valid HTTP")) << line;
  }
}

TEST(RequestParser, KeepsItsLimitsToTheByte) {
  const auto with_head_of = [](std::size_t size) {
    std::string head = "GET / HTTP/1.1\r\nA: b\r\nC: ";
    return head + std::string(size - head.size() - 4, 'x') + "\r\n\r\n";
  };
  const std::string chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  for (const std::size_t step : {1000, 1 << 20}) {
    EXPECT_EQ(parse(with_head_of(kMaxHeadBytes), step).head.header("a"), "b");
    EXPECT_THAT([&] { parse(with_head_of(kMaxHeadBytes + 1), step); }, refused(431, "65536 bytes"));
    EXPECT_THAT([&] { parse(chunked + "1;" + std::string(kMaxHeadBytes, 'x'), step); },
                refused(400, "65536 bytes"));
  }
  const std::string full = chunked + "64\r\n" + std::string(100, 'x') + "\r\n";
  EXPECT_EQ(parse(full + "0\r\n\r\n").body.size(), 100);
  EXPECT_THAT([&] { parse(full + "1\r\nx\r\n"); }, refused(413, "100 bytes"));
}

std::string gzip(std::string text) {
  std::string bytes(text.size() + 100, 0);
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(text.data()),
                  .avail_in = static_cast<uInt>(text.size()),
                  .next_out = reinterpret_cast<Bytef*>(bytes.data()),
                  .avail_out = static_cast<uInt>(bytes.size())};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  deflate(&stream, Z_FINISH);
  deflateEnd(&stream);
  return bytes.substr(0, stream.total_out);
}

std::string zstd(const std::string& text) {
  std::string bytes(ZSTD_compressBound(text.size()), 0);
  return bytes.substr(0, ZSTD_compress(bytes.data(), bytes.size(), text.data(), text.size(), 1));
}

constexpr std::size_t kLimit = 256 << 10;

std::string decompressed(Coding coding, std::string_view bytes) {
  BodyBudget budget(kLimit, kLimit);
  Body body(budget);
  decompress(coding, bytes, body);
  return std::string(body.bytes());
}

TEST(Body, IsDecompressedUpToItsLimit) {
  for (const Coding coding : {Coding::gzip, Coding::zstd}) {
    const auto compress = [&](const std::string& text) {
      return coding == Coding::gzip ? gzip(text) : zstd(text);
    };
    const std::string full(kLimit, 'x');
    const std::string small = compress("hello");
    EXPECT_TRUE(decompressed(coding, compress(full)) == full);
    EXPECT_EQ(decompressed(coding, small + compress(" world")), "hello world");
    EXPECT_THAT([&] { decompressed(coding, compress(full + "x")); }, refused(413, "262144 bytes"));
    EXPECT_THAT([&] { decompressed(coding, small + "more bytes"); }, refused(400, "not valid"));
    for (std::size_t size = 0; size < small.size(); ++size) {
      EXPECT_THAT([&] { decompressed(coding, small.substr(0, size)); }, refused(400, "ends early"));
    }
  }
  EXPECT_THAT([] { parse_coding("br"); }, refused(415, R"(got "br")"));
}

TEST(Body, CannotAskForALargeZstdWindow) {
  const auto frame = [](int window_log) {
    return "\x28\xb5\x2f\xfd\0"s + static_cast<char>((window_log - 10) << 3) + "\x09\0\0x"s;
  };
  EXPECT_EQ(decompressed(Coding::zstd, frame(23)), "x");
  EXPECT_THAT([&] { decompressed(Coding::zstd, frame(24)); }, refused(400, "8 MiB"));
}

TEST(Body, SharesABudgetThatSmallOnesDoNotNeed) {
  BodyBudget budget(kLimit, kLimit);
  const std::string large(kLimit, 'x');
  {
    Body first(budget);
    first.append(large);
    EXPECT_THAT([&] { Body(budget).append(large); }, refused(429, "all open requests"));
    EXPECT_NO_THROW(Body(budget).append(large.substr(0, 16 << 10)));
  }
  EXPECT_NO_THROW(Body(budget).append(large));
}

}  // namespace
}  // namespace ratoon::http
