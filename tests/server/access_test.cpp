#include "server/access.h"

#include "server/metrics.h"
#include "server/server_options.h"
#include "support/errors.h"

namespace ratoon {
namespace {

using testing::EndsWith;

int status_of(const Access& access, http::Headers headers) {
  const http::RequestHead request{.headers = std::move(headers)};
  try {
    access.check_browser(request);
    access.check_key(request);
  } catch (const http::Refusal& refusal) {
    return refusal.status;
  }
  return 200;
}

TEST(Access, TakesTheWholeKeyFromEitherHeader) {
  const Access access("secret", {}, "127.0.0.1", true);
  EXPECT_EQ(status_of(access, {{"authorization", "bEARER  secret"}, {"x-api-key", "other"}}), 200);
  EXPECT_EQ(status_of(access, {{"authorization", "Bearer other"}, {"x-api-key", "secret"}}), 200);
  EXPECT_EQ(status_of(access, {{"authorization", "Api-Key secret"}}), 200);
  EXPECT_EQ(status_of(access, {{"authorization", "Api-Key"}}), 401);
  for (const std::string guess : {"", " ", "secre", "secrets", "secretsecret", "Secret", "secreu"}) {
    EXPECT_EQ(status_of(access, {{"authorization", "Bearer " + guess}, {"x-api-key", guess}}), 401) << guess;
  }
  EXPECT_EQ(status_of(access, {{"authorization", "Digest secret"}}), 401);
  EXPECT_EQ(status_of(Access("", {}, "127.0.0.1", true), {{"authorization", "Bearer any"}}), 200);
}

TEST(Access, AllowsItsOwnOriginAndThoseItWasGiven) {
  const Access access("", {"https://App.example:443/", "http://localhost:3000"}, "127.0.0.1", true);
  const auto from = [&](const char* origin) {
    return status_of(access, {{"host", "localhost:8000"}, {"origin", origin}});
  };
  for (const char* origin : {"http://localhost:8000", "https://app.example", "http://localhost:3000"}) {
    EXPECT_EQ(from(origin), 200) << origin;
  }
  for (const char* origin : {"null", "http://localhost", "http://localhost:80000", "http://app.example",
                             "https://app.example.test"}) {
    EXPECT_EQ(from(origin), 403) << origin;
  }
  EXPECT_EQ(status_of(access, {{"origin", "null"}}), 403);
  EXPECT_EQ(status_of(Access("", {"*"}, "127.0.0.1", true), {{"origin", "null"}}), 200);
  for (const char* origin : {"", "app.example", "https://app.example/page", "https://*.example"}) {
    EXPECT_THAT([&] { Access("", {origin}, "127.0.0.1", true); }, test::throws("allowed origin", origin));
  }
}

TEST(Access, ChecksTheHostWhereLoopbackIsTheOnlyGuard) {
  const Access access("", {"https://app.example"}, "own.example", true);
  for (const char* host :
       {"", "LOCALHOST:1", "a.localhost", "127.0.0.1:1", "[::1]:1", "own.example", "app.example", "box"}) {
    EXPECT_EQ(status_of(access, {{"host", host}}), 200) << host;
  }
  for (const std::string host : {"rebound.example:1", "localhost.example", "127.0.0.1.example", "box."}) {
    EXPECT_EQ(status_of(access, {{"host", host}}), 403) << host;
    EXPECT_EQ(status_of(access, {{"host", host}, {"origin", "http://" + host}}), 403) << host;
    EXPECT_EQ(status_of(Access("k", {}, "127.0.0.1", true), {{"host", host}, {"x-api-key", "k"}}), 200);
    EXPECT_EQ(status_of(Access("", {}, "0.0.0.0", false), {{"host", host}}), 200);
  }
  EXPECT_EQ(status_of(access, {{"host", "box"}, {"origin", "http://box"}}), 403);
}

TEST(RequestRecord, IsOneLineWhateverThePath) {
  const RequestRecord record{
      .id = "1", .path = "/a\n\x1b status=\xff" + std::string(1000, 'x'), .status = 404};
  EXPECT_THAT(record.log_line(), EndsWith(" id=1 method=- path=/a%0A%1B%20status%3D%FF" +
                                          std::string(67, 'x') + " status=404 total_ms=0.0\n"));
}

TEST(BodyLimits, FollowTheMemoryUnlessTheyAreGiven) {
  const auto mebibytes = [](std::size_t memory, int flag) {
    const BodyLimits limits = BodyLimits::within(memory << 20, flag);
    return std::pair<int, int>(limits.each >> 20, limits.all >> 20);
  };
  EXPECT_EQ(mebibytes(64000, 0), std::pair(32, 2000));
  EXPECT_EQ(mebibytes(256, 0), std::pair(4, 8));
  EXPECT_EQ(mebibytes(0, 0), std::pair(1, 2));
  EXPECT_EQ(mebibytes(256, 100), std::pair(100, 200));
}

}  // namespace
}  // namespace ratoon
