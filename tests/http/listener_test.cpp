#include "http/listener.h"

#include <gmock/gmock.h>
#include <pthread.h>
#include <sys/resource.h>

#include <ctime>

#include "support/http_client.h"

namespace ratoon::http {
namespace {

using namespace std::chrono_literals;
using test::ask;
using test::eventually;
using test::http_request;
using test::HttpClient;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

// Sends a byte now and then, which must not put a deadline off, and returns the response that ends this.
std::string trickle(HttpClient& client) {
  for (int sent = 0; sent < 99; ++sent) {
    if (client.hears_within(100ms)) return client.read_all();
    client.send("x");
  }
  return "the trickle was never cut off";
}

// Echoes a body in brackets. Other paths stream, wait to be stopped, or write without end.
class Listening : public testing::Test {
 protected:
  void start(int max_connections = 8, Timeouts timeouts = {}) {
    listener_.emplace(
        std::move(socket_),
        ListenerOptions{max_connections, timeouts, [this](Connection& connection) { handle(connection); },
                        [] { return Response{.status = 429, .body = "full"}; }});
  }

  void handle(Connection& connection) {
    try {
      connection.read_head();
      const Body body = connection.read_body(budget_);
      const std::string& path = connection.head().path;
      if (path == "/") {
        connection.respond({.body = fmt::format("[{}]", body.bytes())});
        return;
      }
      connection.begin_stream({.body = "first"});
      if (path == "/wait" && eventually([&] { return connection.stop().stop_requested(); })) ++stopped_;
      if (path == "/flood") {
        while (connection.continue_stream(std::string(1000, 'x'))) {
        }
        ++stopped_;
      }
      connection.continue_stream("and the rest");
      connection.end_stream();
    } catch (const Refusal& refusal) {
      connection.respond({.status = refusal.status, .body = refusal.what()});
    }
  }

  std::string echo() const { return ask(port_, http_request("POST /", "hi")); }

  // Clients can connect and send before `start`, when no deadline runs yet.
  ListeningSocket socket_{"127.0.0.1", 0};
  int port_ = socket_.port();
  BodyBudget budget_{100, 100};
  std::atomic<int> stopped_ = 0;
  std::optional<Listener> listener_;
};

TEST_F(Listening, AnswersRequestsInTurnOnOneConnection) {
  start();
  EXPECT_EQ(
      ask(port_,
          "POST /?a=b HTTP/1.1\r\nContent-Length: 1\r\n\r\na\r\n"
          "HEAD / HTTP/1.1\r\n\r\n"
          "GET /stream HTTP/1.1\r\n\r\n"
          "GET /stream HTTP/1.0\r\n\r\n"),
      "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n[a]"
      "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
      "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\nc\r\nand the rest\r\n0\r\n\r\n"
      "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfirstand the rest");
}

TEST_F(Listening, AsksOnlyForABodyThatItWillTake) {
  start();
  HttpClient client(port_);
  client.send("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
  EXPECT_EQ(client.read_through("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  client.send("hi");
  EXPECT_THAT(client.read_through("]"), EndsWith("[hi]"));
  client.send("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 101\r\n\r\n");
  EXPECT_THAT(client.read_all(), AllOf(StartsWith("HTTP/1.1 413"), HasSubstr("Connection: close")));
}

TEST_F(Listening, LetsARefusedClientFinishSendingAndReadWhy) {
  start(1);
  const std::string large = http_request("POST /", std::string(20 << 20, 'x'));
  EXPECT_THAT(ask(port_, large), StartsWith("HTTP/1.1 413"));
  const HttpClient holder(port_);
  EXPECT_THAT(ask(port_, large), AllOf(StartsWith("HTTP/1.1 429"), EndsWith("full")));
}

TEST_F(Listening, StopsTheRequestOfAClientThatLeavesAndFreesItsPlace) {
  start(1);
  {
    HttpClient client(port_);
    client.send(http_request("GET /wait"));
    client.read_through("first");
    EXPECT_THAT(echo(), StartsWith("HTTP/1.1 429"));
    EXPECT_EQ(stopped_, 0);
  }
  EXPECT_TRUE(eventually([&] { return stopped_ == 1; }));
  EXPECT_TRUE(eventually([&] { return echo().ends_with("[hi]"); }));
}

TEST_F(Listening, CancellingStopsRequestsButLetsThemAnswer) {
  start();
  HttpClient idle(port_);
  HttpClient client(port_);
  client.send(http_request("GET /wait"));
  client.read_through("first");
  listener_->cancel();
  EXPECT_THAT(client.read_all(), HasSubstr("and the rest"));
  EXPECT_EQ(stopped_, 1);
  EXPECT_EQ(idle.read_all(), "");
}

TEST_F(Listening, DropsClientsThatAreSlowWithTheHead) {
  HttpClient silent(port_), slow(port_);
  slow.send("GET / HTTP/1.1\r\nA: ");
  start(8, {.header = 200ms});
  EXPECT_THAT(trickle(slow), AllOf(StartsWith("HTTP/1.1 408"), EndsWith("headers must arrive within 0.2 s")));
  EXPECT_EQ(silent.read_all(), "");
}

TEST_F(Listening, DropsClientsThatAreSlowAfterIt) {
  HttpClient idle(port_), slow(port_), not_reading(port_);
  idle.send("GET / HTTP/1.1\r\n\r\n");
  slow.send("POST / HTTP/1.1\r\nContent-Length: 100\r\n\r\n");
  not_reading.send(http_request("GET /flood"));
  start(8, {.client = 200ms});
  EXPECT_THAT(trickle(slow), AllOf(StartsWith("HTTP/1.1 408"), EndsWith("body must arrive within 0.2 s")));
  EXPECT_THAT(idle.read_all(), EndsWith("[]"));
  EXPECT_TRUE(eventually([&] { return stopped_ == 1; }));
}

TEST_F(Listening, WaitsWithoutSpinningWhileThereAreNoDescriptors) {
  start();
  HttpClient client;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none{0, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  client.connect(port_);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(300ms);
  const std::clock_t spent = std::clock() - before;
  setrlimit(RLIMIT_NOFILE, &limit);
  EXPECT_LT(spent, CLOCKS_PER_SEC / 20);
  client.send(http_request("POST /", "hi"));
  EXPECT_THAT(client.read_all(), EndsWith("[hi]"));
}

TEST_F(Listening, TurnsAwayAClientThatCanHaveNoThread) {
  start();
  pthread_attr_t usual, impossible;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, std::size_t{1} << 60);
  pthread_setattr_default_np(&impossible);
  const std::string response = echo();
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&impossible);
  pthread_attr_destroy(&usual);
  EXPECT_THAT(response, StartsWith("HTTP/1.1 429"));
  EXPECT_THAT(echo(), EndsWith("[hi]"));
}

}  // namespace
}  // namespace ratoon::http
