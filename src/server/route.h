// What a route sees of the server.
#pragma once

#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "assistant/assistant.h"

namespace ratoon {

class Prompter;
struct DecisionSetup;

// The loaded model.
struct Services {
  std::string model;  // its name
  Scheduler& scheduler;
  Assistant& assistant;
  const DecisionSetup& decisions;
  const Prompter* prompter;  // null if the checkpoint's template cannot put questions
  std::string why_no_prompter;
};

// One request that has passed the server's guards. Writing throws Cancelled if the client has gone.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual const std::string& id() const = 0;  // letters and digits
  virtual std::string_view path() const = 0;
  virtual std::string_view header(std::string_view name) const = 0;  // empty if absent
  virtual std::string_view body() const = 0;                         // decompressed
  // Is set when the client leaves, or the server will wait no longer.
  virtual std::stop_token stop() const = 0;

  // Counts memory against what all requests may have, until this one ends. Throws if there is not that much.
  virtual void reserve_memory(std::size_t bytes) = 0;

  // The whole response.
  virtual void respond(const Json& body, int status = 200) = 0;
  // A server-sent event, whose name may be empty. The first begins a response with status 200.
  virtual void send_event(std::string_view name, std::string_view data) = 0;

  // For the log and the metrics.
  virtual void note_first_token() = 0;
  virtual void note_usage(const Usage& usage) = 0;
};

// Why a request failed, in no dialect's words.
struct Failure {
  int status = 500;
  std::string message;
  const ContextOverflow* overflow = nullptr;

  // Of the exception that is being handled, which `overflow` points into. An InputError is 400, a
  // CapacityError 429, Cancelled 503, and anything else 500.
  static Failure current();
};

struct Route {
  std::string method;
  std::string path;  // a last '*' stands for any rest
  // May throw. Once it has sent an event, it first ends the stream with its dialect's error event.
  void (*handle)(Exchange&, Services&);
  // The dialect's body for an error, the server's own refusals included.
  Json (*error_body)(const Failure&);
};

std::vector<Route> chat_routes();      // all dialects, and /v1/models
std::vector<Route> decision_routes();  // /v1/systemone and /v1/workflow

// For a path that is no route's.
Json openai_error_body(const Failure& failure);

}  // namespace ratoon
