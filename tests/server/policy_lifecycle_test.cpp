// A policy's server, byte for byte, with a policy that can be held up or made to fail.
#include <gmock/gmock.h>

#include <cmath>
#include <csignal>

#include "server/serve_policy.h"
#include "support/server_process.h"

namespace ratoon::policy_lifecycle {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using test::eventually;
using test::HttpClient;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

enum class Fault { none, slow_load, hang, not_a_number, fail };

// In memory that the test and the server share.
struct Switches {
  std::atomic<Fault> fault;
  std::atomic<bool> loading, ready;
  std::atomic<int> inferences;
};

constexpr char kBinary = '\x82', kPing = '\x89';
constexpr std::string_view kReplyEnd = "server_timing";
constexpr const char* kClosedForError = "\x88\x02\x03\xf3";  // 1011
constexpr const char* kGoingAway = "\x88\x02\x03\xe9";       // 1001

// A short one from a client, whose mask changes nothing.
std::string frame(char kind, std::string_view bytes) {
  return std::string{kind, static_cast<char>(0x80 | bytes.size()), 0, 0, 0, 0}.append(bytes);
}

std::string with_state(char state) { return "\x81\xa5state"s + state; }
std::string observation(char state = 1) { return frame(kBinary, with_state(state)); }

// As the policy here gives it for a state.
std::string action_bytes(double state) { return {reinterpret_cast<const char*>(&state), sizeof state}; }

class PolicyLifecycle : public test::ServerProcess<Switches> {
 protected:
  void start() {
    fork_server([&] { run_server(); });
  }

  void run_server() {
    options_.server.port = port_;
    const auto infer = [&](const ObservationView& seen, const InferOptions&) {
      ++switches_.inferences;
      hold_while(Fault::hang);
      if (switches_.fault == Fault::fail) throw DeviceError("the device fell off the bus");
      return Inference{Actions{{switches_.fault == Fault::not_a_number ? NAN : seen.state[0]}}};
    };
    const auto load = [&] {
      switches_.loading = true;
      hold_while(Fault::slow_load);
      return ServedPolicy{
          .keys = {.state = {{"state", 1}}}, .chunk_length = 1, .action_size = 1, .infer = infer};
    };
    serve_policy(options_, load, [&](const std::string&, const BodyLimits&) { switches_.ready = true; });
  }

  void hold_while(Fault fault) const {
    while (switches_.fault == fault) std::this_thread::sleep_for(1ms);
  }

  // With the key and the answer of RFC 6455's example. `early` does not wait for that answer.
  HttpClient robot(const std::string& early = "") const {
    HttpClient client(port_);
    client.send(
        "GET /any HTTP/1.1\r\nHost: localhost\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n"
        "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n" +
        early);
    EXPECT_THAT(client.read_through("noise_size"),
                AllOf(StartsWith("HTTP/1.1 101"), HasSubstr("s3pPLMBiTxaQ9kYGzzhZRbK+xOo=")));
    return client;
  }

  HttpClient hung_robot() const {
    switches_.fault = Fault::hang;
    const int before = switches_.inferences;
    HttpClient client = robot(observation());
    EXPECT_TRUE(eventually([&] { return switches_.inferences > before; }));
    return client;
  }

  PolicyServeOptions options_{.drain_timeout = 1h};
};

TEST_F(PolicyLifecycle, RefusesConnectionsUntilItHasLoaded) {
  switches_.fault = Fault::slow_load;
  start();
  EXPECT_THROW(HttpClient{port_}, std::runtime_error);
  switches_.fault = Fault::none;
  ASSERT_TRUE(eventually([&] { return switches_.ready.load(); }));
  EXPECT_THAT(get("/healthz"), AllOf(StartsWith("HTTP/1.1 200"), EndsWith("\r\n\r\nOK\n")));
  EXPECT_THAT(get("/"), AllOf(StartsWith("HTTP/1.1 426"), HasSubstr("robot policy")));
  EXPECT_THAT(get("/", "Host: localhost\r\nUpgrade: websocket\r\n"),
              AllOf(StartsWith("HTTP/1.1 426"), HasSubstr("Sec-WebSocket-Version: 13")));
}

TEST_F(PolicyLifecycle, AnswersPingsAndHealthDuringAnInference) {
  start();
  HttpClient client = hung_robot();
  client.send(frame(kPing, "there?"));
  EXPECT_THAT(client.read_through("there?"), EndsWith("\x8a\x06there?"));
  EXPECT_THAT(get("/healthz"), StartsWith("HTTP/1.1 200"));
  const HttpClient second = hung_robot();
  EXPECT_THAT(get("/metrics"), AllOf(HasSubstr("requests_running 1"), HasSubstr("requests_waiting 1")));
  switches_.fault = Fault::none;
  EXPECT_THAT(client.read_through(kReplyEnd), HasSubstr(action_bytes(1)));
}

TEST_F(PolicyLifecycle, IsUnhealthyForAsLongAsAnInferenceStalls) {
  options_.server.stall_timeout = 20ms;
  start();
  HttpClient client = hung_robot();
  EXPECT_TRUE(comes_to_say("/healthz", "stalled"));
  switches_.fault = Fault::none;
  client.read_through(kReplyEnd);
  EXPECT_THAT(get("/health"), EndsWith(R"({"status":"ok"})"));
}

TEST_F(PolicyLifecycle, RepliesInOrderHoweverMessagesAreSentAndCut) {
  start();
  HttpClient client = hung_robot();
  const std::string second = with_state(2);
  client.send(frame('\x02', second.substr(0, 3)) + frame(kPing, "amid"));
  client.read_through("amid");
  switches_.fault = Fault::none;
  EXPECT_THAT(client.read_through(kReplyEnd), HasSubstr(action_bytes(1)));
  client.send(frame('\x80', second.substr(3)) + observation(3) + frame('\x81', "text"));
  EXPECT_THAT(client.read_through(kReplyEnd), HasSubstr(action_bytes(2)));
  EXPECT_THAT(client.read_through(kReplyEnd), HasSubstr(action_bytes(3)));
  EXPECT_THAT(client.read_all(), EndsWith("must be binary, got text"s + kClosedForError));
}

TEST_F(PolicyLifecycle, WaitsForAnIdleClientButNotForASlowMessage) {
  options_.server.timeouts.client = 300ms;
  start();
  HttpClient idle = robot(), slow = robot(observation().substr(0, 9));
  EXPECT_THAT(slow.read_all(), EndsWith("within 0.3 s of its first byte"s + kClosedForError));
  idle.send(observation());
  EXPECT_THAT(idle.read_through(kReplyEnd), HasSubstr(action_bytes(1)));
}

TEST_F(PolicyLifecycle, NeverSendsAnActionThatIsNotFinite) {
  start();
  switches_.fault = Fault::not_a_number;
  EXPECT_THAT(robot(observation()).read_all(),
              AllOf(Not(HasSubstr("actions")), HasSubstr("must be finite"), EndsWith(kClosedForError)));
  EXPECT_THAT(get("/metrics"), HasSubstr(R"({route="infer",status="500"} 1)"));
}

TEST_F(PolicyLifecycle, OutlivesAClientThatLeavesOrBreaksTheProtocol) {
  start();
  hung_robot();
  EXPECT_TRUE(comes_to_say("/metrics", R"({route="infer",status="499"} 1)"));
  switches_.fault = Fault::none;
  EXPECT_THAT(robot("\x82\x01x").read_all(), EndsWith("\x88\x02\x03\xea"));  // no mask: 1002
  EXPECT_THAT(robot(observation()).read_through(kReplyEnd), HasSubstr(action_bytes(1)));
}

TEST_F(PolicyLifecycle, FinishesAnInferenceAndClosesIdleSocketsAfterASignal) {
  start();
  HttpClient idle = robot(), busy = hung_robot();
  kill(child_, SIGTERM);
  EXPECT_THAT(idle.read_all(), EndsWith("shutting down"s + kGoingAway));
  EXPECT_THAT(get("/healthz"), AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("draining")));
  switches_.fault = Fault::none;
  EXPECT_THAT(busy.read_all(), AllOf(HasSubstr(action_bytes(1)), EndsWith(kGoingAway)));
  EXPECT_EQ(exit_status(), 0);
}

TEST_F(PolicyLifecycle, EndsThoughAnInferenceNeverDoes) {
  options_.drain_timeout = 20ms;
  start();
  HttpClient client = hung_robot();
  kill(child_, SIGTERM);
  EXPECT_THAT(client.read_all(), EndsWith("shutting down"s + kGoingAway));
  EXPECT_EQ(exit_status(), 0);
}

TEST_F(PolicyLifecycle, ADeviceErrorFailsTheInferenceAndTheProcess) {
  start();
  switches_.fault = Fault::fail;
  EXPECT_THAT(robot(observation()).read_all(), EndsWith("fell off the bus"s + kClosedForError));
  EXPECT_EQ(exit_status(), 1);
}

}  // namespace
}  // namespace ratoon::policy_lifecycle
