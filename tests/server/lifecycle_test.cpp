// A server's process from loading to its exit, with a device that can be held up or made to fail.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <csignal>

#include "core/json.h"
#include "server/serve.h"
#include "support/server_process.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"

namespace ratoon {
namespace {

using namespace std::chrono_literals;
using test::eventually;
using test::http_request;
using test::HttpClient;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

enum class Fault { none, slow_load, hang, fail };

// In memory that the test and the server share.
struct Switches {
  std::atomic<Fault> fault;
  std::atomic<bool> loading, ready, in_pass;
};

// Attends to nothing, which is enough to make tokens.
class FaultyBackend : public AttentionBackend {
 public:
  FaultyBackend(const AttentionSpec& spec, const AttentionOptions& options, Switches& switches)
      : AttentionBackend(spec), memory_(make_attention_backend(spec, options)), switches_(switches) {}
  // A device that has failed may never answer again.
  ~FaultyBackend() override { hold_while(Fault::fail); }

 private:
  void hold_while(Fault fault) const {
    while (switches_.fault == fault) std::this_thread::sleep_for(1ms);
  }

  SlotPtrs slots(std::string_view site, int layer) const override {
    return memory_->get_slot_ptrs(site, layer);
  }
  void* attend(std::string_view site, int layer, int, int, int, Stream) override {
    return slots(site, layer).o;
  }
  void* attend_spans(std::string_view site, int layer, std::span<const AttentionSpan>, Stream) override {
    switches_.in_pass = switches_.fault == Fault::hang;
    hold_while(Fault::hang);
    if (switches_.fault == Fault::fail) throw DeviceError("the device fell off the bus");
    return slots(site, layer).q;
  }

  std::unique_ptr<AttentionBackend> memory_;
  Switches& switches_;
};

class Lifecycle : public test::ServerProcess<Switches> {
 protected:
  void start(std::chrono::milliseconds drain_timeout = 1h) {
    fork_server([&] { run_server(drain_timeout); });
  }

  void run_server(std::chrono::milliseconds drain_timeout) {
    ServeOptions options{.server = {.port = port_, .stall_timeout = 50ms},
                         .engine = {.device = "cpu", .threads = 1, .max_context = 64, .warm_up = false},
                         .scheduler = {.cache_mb = 16, .max_running = 1, .max_queue = 1},
                         .request_memory = 64 << 20,
                         .drain_timeout = drain_timeout};
    options.engine.attention = [&](const AttentionSpec& spec, const AttentionOptions& where) {
      return std::make_unique<FaultyBackend>(spec, where, switches_);
    };
    serve(options, [&] { return open_checkpoint(); }, [&](const ReadyServer&) { switches_.ready = true; });
  }

  // It has no chat template.
  OpenCheckpoint open_checkpoint() const {
    switches_.loading = true;
    while (switches_.fault == Fault::slow_load) std::this_thread::sleep_for(1ms);
    folder_.write("config.json", "{}");
    const auto tokenizer =
        folder_.write("tokenizer.json", R"({"model": {"vocab": {"a": 0, "b": 1}, "merges": []},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}})");
    return {ChatOutline({"tiny",
                         {},
                         {folder_.path()},
                         test::tiny_architecture(test::Tiny::dense),
                         Tokenizer::load(tokenizer)}),
            seeded_weights(DType::float32)};
  }

  static std::string completion() {
    return http_request("POST /v1/completions", R"({"model": "any", "prompt": "abba", "max_tokens": 3})");
  }

  // A request whose first pass does not end.
  HttpClient hung_request(const std::string& request = completion()) const {
    switches_.fault = Fault::hang;
    HttpClient client(port_);
    client.send(request);
    EXPECT_TRUE(eventually([&] { return switches_.in_pass.load(); }));
    return client;
  }

  test::TempDir folder_;
};

auto unavailable(const std::string& words) {
  return AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("Retry-After: 1\r\n"), HasSubstr(words));
}

TEST_F(Lifecycle, IsUnavailableUntilItHasLoaded) {
  switches_.fault = Fault::slow_load;
  start();
  EXPECT_THAT(get("/health"), unavailable(R"({"status":"loading"})"));
  EXPECT_THAT(get("/metrics"), unavailable("the model is loading"));
  EXPECT_THAT(test::ask(port_, completion()), unavailable("the model is loading"));

  switches_.fault = Fault::none;
  EXPECT_TRUE(comes_to_say("/health", "200 OK"));
  EXPECT_THAT(test::ask(port_, completion()), HasSubstr(R"("completion_tokens":3)"));
  EXPECT_THAT(
      test::ask(port_, http_request("POST /v1/chat/completions",
                                    R"({"model": "any", "messages": [{"role": "user", "content": "a"}]})")),
      AllOf(StartsWith("HTTP/1.1 400"), HasSubstr("template")));
}

TEST_F(Lifecycle, RequestsShareTheMemoryThatTheyExpandTo) {
  const auto with_values = [](int count, std::string_view value) {
    const std::string list = fmt::format("[{}]", fmt::join(std::vector(count, value), ","));
    return http_request("POST /v1/completions",
                        R"({"prompt": "a", "max_tokens": 1, "unused": )" + list + "}");
  };
  const auto with_state = [](std::size_t size) {
    Json body = {{"state", std::string(size, 'a')}};
    for (int i = 0; i < 256; ++i)
      body["questions"][std::to_string(i)] = {{"type", "noul"}, {"instructions", "b"}};
    return http_request("POST /v1/systemone", body.dump());
  };
  start();
  const auto too_large = AllOf(StartsWith("HTTP/1.1 413"), HasSubstr("over the 64 MiB"));
  EXPECT_THAT(test::ask(port_, with_values(150'000, "{}")), too_large);
  EXPECT_THAT(test::ask(port_, with_state(31'000)), too_large);
  EXPECT_THAT(test::ask(port_, with_values(262'144, "1")), StartsWith("HTTP/1.1 200"));

  const HttpClient holder = hung_request(with_values(100'000, "{}"));
  const auto must_wait = AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("at most 64 MiB"));
  EXPECT_THAT(test::ask(port_, with_values(30'000, "{}")), must_wait);
  EXPECT_THAT(test::ask(port_, with_state(8'000)), must_wait);
  switches_.fault = Fault::none;
  // Only a request that has its memory gets as far as the model.
  EXPECT_TRUE(eventually([&] {
    return test::ask(port_, with_state(8'000)).find("cannot answer questions") != std::string::npos;
  }));
}

TEST_F(Lifecycle, ASignalWhileLoadingEndsItAtOnce) {
  switches_.fault = Fault::slow_load;
  start();
  kill(child_, SIGINT);
  EXPECT_EQ(exit_status(), 0);
}

TEST_F(Lifecycle, IsUnhealthyForAsLongAsAPassStalls) {
  start();
  HttpClient client = hung_request();
  EXPECT_TRUE(comes_to_say("/health", "stalled"));
  EXPECT_THAT(get("/health"), unavailable("stalled"));

  HttpClient queued(port_);
  queued.send(completion());
  EXPECT_TRUE(comes_to_say("/metrics", "ratoon_requests_waiting 1"));
  // Until the pass ends, as many are kept as could then run or wait.
  HttpClient surplus(port_);
  surplus.send(completion());
  EXPECT_TRUE(comes_to_say("/metrics", "ratoon_requests_waiting 2"));
  EXPECT_THAT(test::ask(port_, completion()), AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("Retry-After")));

  switches_.fault = Fault::none;
  EXPECT_THAT(client.read_all(), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(queued.read_all(), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(surplus.read_all(), StartsWith("HTTP/1.1 429"));
  EXPECT_THAT(get("/health"), StartsWith("HTTP/1.1 200"));
}

TEST_F(Lifecycle, DrainsOpenRequestsAndRefusesNewOnes) {
  start();
  const HttpClient idle(port_);
  HttpClient client = hung_request();
  kill(child_, SIGTERM);
  EXPECT_TRUE(comes_to_say("/health", "draining"));
  EXPECT_THAT(test::ask(port_, completion()), unavailable("shutting down"));
  switches_.fault = Fault::none;
  EXPECT_THAT(client.read_all(), HasSubstr(R"("completion_tokens":3)"));
  EXPECT_EQ(exit_status(), 0);
}

TEST_F(Lifecycle, CancelsWhatOutlastsTheDrainThoughThePassNeverEnds) {
  start(50ms);
  HttpClient uploading(port_);
  uploading.send("POST /v1/messages HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n");
  uploading.read_through("\r\n\r\n");
  HttpClient client = hung_request();
  kill(child_, SIGTERM);
  EXPECT_THAT(client.read_all(), unavailable("shutting down"));
  EXPECT_THAT(uploading.read_all(), unavailable("shutting down"));
  EXPECT_EQ(exit_status(), 0);
}

TEST_F(Lifecycle, ASecondSignalEndsTheDrain) {
  start();
  const HttpClient client = hung_request();
  kill(child_, SIGTERM);
  EXPECT_TRUE(comes_to_say("/health", "draining"));
  kill(child_, SIGINT);
  EXPECT_EQ(exit_status(), 128 + SIGINT);
}

TEST_F(Lifecycle, ADeviceErrorFailsTheOpenRequestsAndTheProcess) {
  start();
  HttpClient client = hung_request();
  HttpClient queued(port_);
  queued.send(completion());
  EXPECT_TRUE(comes_to_say("/metrics", "ratoon_requests_waiting 1"));
  switches_.fault = Fault::fail;
  for (HttpClient* each : {&client, &queued}) {
    EXPECT_THAT(each->read_all(), AllOf(StartsWith("HTTP/1.1 500"), HasSubstr("fell off the bus")));
  }
  EXPECT_EQ(exit_status(), 1);
}

}  // namespace
}  // namespace ratoon
