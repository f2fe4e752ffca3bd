#include "server/openpi/robot_session.h"

#include "server/openpi/message.h"
#include "server/openpi/replies.h"
#include "text/unicode.h"

namespace ratoon::openpi {
namespace {

constexpr int kUnavailable = 503;

double milliseconds_since(http::Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(http::Clock::now() - start).count();
}

Failure shutting_down() { return {kUnavailable, "the server is shutting down"}; }

}  // namespace

RobotSession::RobotSession(const ServedPolicy& policy, HttpExchange& exchange, Server& server,
                           const OnFatal& on_fatal)
    : policy_(policy),
      exchange_(exchange),
      server_(server),
      on_fatal_(on_fatal),
      socket_(exchange.upgrade(server.budget())) {}

void RobotSession::run() {
  const std::stop_callback on_stop(server_.stopping(), [this] { socket_.wake(); });
  try {
    socket_.send(metadata_message(policy_));
    answer_messages();
    if (server_.stopping().stop_requested()) return end(shutting_down());
    if (start_) report(kClientLeft);
  } catch (const http::Refusal& refusal) {
    end({refusal.status, refusal.what()});
  } catch (const Failure& failure) {
    end(failure);
  } catch (const std::exception&) {
    end(Failure::current());
  }
}

void RobotSession::answer_messages() {
  // A client may send before it has its last reply, which must then come first.
  const auto catch_up = [this] {
    if (inference_.valid()) reply();
  };
  try {
    while (const std::optional<http::WebSocket::Message> message = socket_.receive([this] { on_wake(); })) {
      catch_up();
      begin(*message);
    }
  } catch (const http::Refusal&) {
    catch_up();
    start_ = http::Clock::now();
    throw;
  }
}

void RobotSession::on_wake() {
  if (inference_.valid() && inference_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    reply();
  if (!inference_.valid() && server_.stopping().stop_requested()) throw Cancelled();
}

void RobotSession::begin(const http::WebSocket::Message& message) {
  start_ = message.start;
  received_ = http::Clock::now();
  if (server_.stopping().stop_requested()) throw Cancelled();
  const Message read(message.bytes);
  ObservationView observation = observation_of(read.request(), policy_.keys);
  InferOptions options = infer_options_of(read.request(), policy_.chunk_length, policy_.noise_size);
  if (const std::string warning = request_warning(read.request(), policy_.keys, options);
      !warning.empty() && std::exchange(last_warning_, warning) != warning)
    server_.log(fmt::format("warning: {}\n", warning));
  const auto result = std::make_shared<std::promise<Outcome>>();
  std::function<void()> task = [this, result, observation = std::move(observation),
                                options = std::move(options)] {
    std::optional<std::string> fatal;
    try {
      result->set_value(policy_.infer(observation, options));
    } catch (const DeviceError& error) {
      fatal = error.what();
      result->set_value(Failure::current());
    } catch (const std::exception&) {
      result->set_value(Failure::current());
    }
    // In this order, the client hears the cause and not only that the server is stopping.
    socket_.wake();
    if (fatal) on_fatal_(*fatal);
  };
  inference_ = result->get_future();
  frames_ = message.keeper;
  worker_.start(std::move(task));
}

void RobotSession::reply() {
  const Outcome outcome = inference_.get();
  frames_.reset();
  if (const Failure* failure = std::get_if<Failure>(&outcome)) throw Failure(*failure);
  const auto& inference = std::get<Inference>(outcome);
  const Timing timing{inference.model_ms, milliseconds_since(received_), previous_total_ms_};
  const std::string message = actions_message(policy_, inference.actions, timing);
  const http::Clock::time_point start = *start_;
  report(200);
  socket_.send(message);
  previous_total_ms_ = milliseconds_since(start);
}

void RobotSession::end(const Failure& failure) {
  using Close = http::WebSocket::Close;
  if (start_) report(failure.status);
  // An error may quote bytes that are not UTF-8.
  socket_.close(failure.status == kUnavailable ? Close::going_away : Close::error,
                repair_utf8(failure.message));
}

void RobotSession::report(int status) {
  server_.report({.id = exchange_.id(),
                  .method = "INFER",
                  .path = std::string(exchange_.path()),
                  .route = "infer",
                  .status = status,
                  .seconds = milliseconds_since(*std::exchange(start_, std::nullopt)) / 1000});
}

}  // namespace ratoon::openpi
