#include "server/groot/conversation.h"

#include <algorithm>
#include <array>

#include "http/reply_socket.h"
#include "server/groot/answers.h"
#include "server/http_exchange.h"
#include "server/process.h"

namespace ratoon::groot {
namespace {

constexpr std::array<std::string_view, 5> kEndpoints = {"get_action", "get_modality_config", "kill", "ping",
                                                        "reset"};

constexpr auto kNever = http::Clock::time_point::max();

class Conversation {
 public:
  Conversation(const ServedPolicy& policy, http::Connection& connection, Server& server)
      : policy_(policy),
        server_(server),
        gone_(connection.stop()),
        leave_by_(server.access().has_key() ? http::Clock::now() + connection.timeouts().client : kNever),
        socket_(connection, server.budget()) {}

  // Returns why the device failed, if it did.
  std::optional<std::string> run() {
    const std::stop_callback on_stop(server_.stopping(), [this] { socket_.stop(); });
    std::optional<std::string> fatal;
    while (!fatal && http::Clock::now() < leave_by_) {
      RequestRecord record{.id = new_request_id(), .method = "ZMQ", .path = "-", .status = 200};
      std::string reply;
      try {
        const std::optional<std::string_view> message = socket_.receive(leave_by_);
        if (!message) break;
        reply = answer(Call(*message), record);
      } catch (const http::ReplySocket::Broken& error) {
        server_.log(fmt::format("warning: closing a ZeroMQ connection: {}\n", error.what()));
        break;
      } catch (const http::Refusal& refusal) {
        record.status = refusal.status;
        reply = error_answer(refusal.what());
      } catch (const std::exception& error) {
        if (dynamic_cast<const DeviceError*>(&error) != nullptr) fatal = error.what();
        const Failure failure = Failure::current();
        record.status = failure.status;
        reply = error_answer(failure.message);
      }
      record.seconds = std::chrono::duration<double>(http::Clock::now() - socket_.start()).count();
      server_.report(record);
      socket_.send(reply);
      if (record.route == "kill" && record.status == 200) stop_on_request();
    }
    return fatal;
  }

 private:
  std::string answer(const Call& call, RequestRecord& record) {
    constexpr std::size_t kShown = 60;
    const std::string_view endpoint = call.endpoint();
    const bool is_known = std::ranges::count(kEndpoints, endpoint) > 0;
    record.path = endpoint.substr(0, kShown);
    if (is_known) record.route = endpoint;
    if (!server_.access().admits(call.api_token()))
      http::refuse(401, "the API key is {}; send it as api_token",
                   call.api_token().empty() ? "missing" : "wrong");
    // ZeroMQ hides a closed connection from its user, who would otherwise wait for ever.
    if (!policy_.modalities)
      http::refuse(404,
                   "this server's policy is not GR00T; connect with a WebSocket, as openpi's clients do");
    leave_by_ = kNever;
    if (!is_known)
      http::refuse(404, R"(endpoint: must be one of {}, not "{}")", fmt::join(kEndpoints, ", "), record.path);

    if (endpoint == "get_action") return act(call, *policy_.modalities);
    if (endpoint == "get_modality_config") return modalities_answer(*policy_.modalities);
    if (endpoint == "ping") return ping_answer();
    if (endpoint == "kill" && !server_.access().has_key())
      http::refuse(403, "kill: needs the API key, and this server has none; start it with --api-key");
    return empty_answer();  // a policy keeps nothing to reset
  }

  std::string act(const Call& call, const Modalities& modalities) {
    Batch batch;
    call.read_batch(policy_.keys, batch);
    if (const std::string warning = unread_warning(batch.requests[0], policy_.keys);
        !warning.empty() && std::exchange(last_warning_, warning) != warning)
      server_.log(fmt::format("warning: {}\n", warning));
    std::vector<Actions> chunks;
    for (const PolicyRequest& request : batch.requests) {
      if (gone_.stop_requested()) http::refuse(kClientLeft, "the connection was closed");
      const InferOptions options = infer_options_of(request, policy_.noise_length, policy_.noise_size);
      chunks.push_back(policy_.infer(observation_of(request, policy_.keys), options).actions);
    }
    return actions_answer(chunks, modalities, batch.dialect);
  }

  const ServedPolicy& policy_;
  Server& server_;
  std::stop_token gone_;
  // A robot may idle for any time, but a stranger may not keep its place, however often it calls.
  http::Clock::time_point leave_by_;
  http::ReplySocket socket_;
  std::string last_warning_;
};

}  // namespace

void converse(const ServedPolicy& policy, http::Connection& connection, Server& server,
              const std::function<void(const std::string&)>& on_fatal) {
  if (const auto fatal = Conversation(policy, connection, server).run()) on_fatal(*fatal);
}

}  // namespace ratoon::groot
