// The dialects' streams for scripted replies, which no small model gives on demand.
#include <gmock/gmock.h>

#include <deque>

#include "server/dialects/handlers.h"
#include "server/dialects/readers.h"

namespace ratoon {
namespace {

using testing::ElementsAre;

class RecordedExchange : public Exchange {
 public:
  explicit RecordedExchange(std::string body) : body_(std::move(body)) {}

  const std::string& id() const override { return id_; }
  std::string_view path() const override { return {}; }
  std::string_view header(std::string_view /*name*/) const override { return {}; }
  std::string_view body() const override { return body_; }
  std::stop_token stop() const override { return {}; }
  void reserve_memory(std::size_t /*bytes*/) override {}
  void respond(const Json& body, int /*status*/) override { whole = body; }
  void send_event(std::string_view name, std::string_view data) override {
    names.emplace_back(name);
    events.push_back(data == "[DONE]" ? Json(data) : Json::parse(data));
  }
  void note_first_token() override {}
  void note_usage(const Usage& /*usage*/) override {}

  Json whole;
  std::vector<std::string> names;
  std::vector<Json> events;
  bool failed = false;

 private:
  std::string id_ = "1", body_;
};

// Fails when its script runs out.
class ScriptedReply : public Reply {
 public:
  explicit ScriptedReply(std::deque<ReplyEvent> script) : script_(std::move(script)) {}

  int prompt_tokens() const override { return 10; }
  ReplyEvent next() override {
    if (script_.empty()) throw CapacityError("no room");
    ReplyEvent event = std::move(script_.front());
    script_.pop_front();
    return event;
  }

 private:
  std::deque<ReplyEvent> script_;
};

// Has what each dialect requires.
const Json kRequest =
    Json::parse(R"({"messages": [{"role": "user", "content": "a"}], "input": "a", "prompt": "",
                                      "stream": true})");

RecordedExchange run(void (*serve)(Exchange&, const Replier&), const std::deque<ReplyEvent>& script,
                     const char* more = "{}") {
  Json body = kRequest;
  body.update(Json::parse(more));
  RecordedExchange exchange(body.dump());
  try {
    serve(exchange, {"model", [&](const ChatRequest&) { return std::make_unique<ScriptedReply>(script); }});
  } catch (const CapacityError&) {
    exchange.failed = true;
  }
  return exchange;
}

const ToolCall kCall{"", "edit", {{"input", " a\n"}}};
const ReplyEnd kEnd{.reason = ReplyEnd::Reason::calls};

TEST(Dialects, EachHeartbeatIsAnEventThatChangesNoReply) {
  const std::deque<ReplyEvent> quiet = {ReasoningDelta{"r"}, ContentDelta{"c"}, kCall, kEnd};
  std::deque<ReplyEvent> beating;
  for (const ReplyEvent& event : quiet) beating.insert(beating.end(), {Heartbeat{}, event});
  for (const auto serve : {serve_chat_completions, serve_completions, serve_responses, serve_messages}) {
    const RecordedExchange stream = run(serve, beating);
    EXPECT_EQ(stream.events.size(), run(serve, quiet).events.size() + quiet.size());
    EXPECT_THAT(stream.names, testing::Each(testing::Ne("ping")));
    const auto whole = [&](const std::deque<ReplyEvent>& script) {
      Json body = run(serve, script, R"({"stream": false})").whole;
      for (const char* time : {"created", "created_at"}) body.erase(time);
      return body;
    };
    EXPECT_EQ(whole(beating), whole(quiet));
  }
}

TEST(Dialects, AFailureBeforeTheFirstEventSendsNothing) {
  for (const auto serve : {serve_chat_completions, serve_completions, serve_responses, serve_messages}) {
    const RecordedExchange exchange = run(serve, {});
    EXPECT_TRUE(exchange.failed && exchange.events.empty());
  }
}

TEST(Dialects, ALaterFailureEndsTheStreamInTheDialectsWords) {
  const std::deque<ReplyEvent> script = {ContentDelta{"c"}};
  EXPECT_EQ(run(serve_chat_completions, script).events.back()["error"]["code"], "rate_limit_exceeded");
  RecordedExchange responses = run(serve_responses, script);
  EXPECT_EQ(responses.names.back(), "response.failed");
  EXPECT_EQ(responses.events.back()["response"]["error"]["message"], "no room");
  RecordedExchange messages = run(serve_messages, script);
  EXPECT_THAT(messages.names,
              ElementsAre("message_start", "content_block_start", "content_block_delta", "error"));
  EXPECT_EQ(messages.events.back()["error"]["type"], "rate_limit_error");
}

TEST(Dialects, ACallComesBackAsItsToolWasDeclared) {
  const ToolCall call{"", "files__edit", kCall.arguments};
  RecordedExchange responses = run(serve_responses, {call, kEnd}, R"({"tools": [
      {"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "edit"}]}]})");
  const Json item = responses.events.back()["response"]["output"][0];
  EXPECT_EQ(item, Json::parse(R"({"id": "ctc_1_0", "type": "custom_tool_call", "status": "completed",
      "call_id": "call_1_0", "name": "edit", "input": " a\n", "namespace": "files"})"));
  const ToolCall resent = read_responses({{"input", Json::array({item})}}).messages.at(0).calls.at(0);
  EXPECT_EQ(resent.name, call.name);
  EXPECT_EQ(resent.arguments, call.arguments);

  RecordedExchange chat =
      run(serve_chat_completions, {kCall, kEnd},
          R"({"stream": false, "tools": [{"type": "custom", "custom": {"name": "edit"}}]})");
  EXPECT_EQ(
      chat.whole["choices"][0]["message"]["tool_calls"],
      Json::parse(R"([{"id": "call_1_0", "type": "custom", "custom": {"name": "edit", "input": " a\n"}}])"));
}

TEST(Dialects, ArgumentsKeepTheirEdgeWhitespace) {
  const std::string text = kCall.arguments.dump();
  RecordedExchange chat = run(serve_chat_completions, {kCall, kEnd});
  EXPECT_EQ(chat.events[1]["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"], text);
  EXPECT_EQ(run(serve_responses, {kCall, kEnd}).events[3]["delta"], text);
  EXPECT_EQ(run(serve_messages, {kCall, kEnd}).events[2]["delta"]["partial_json"], text);
}

TEST(Dialects, AllowedToolsNarrowTheCallsButNotThePrompt) {
  const ChatRequest request = read_responses(Json::parse(R"({"input": "a",
      "tools": [{"type": "function", "name": "f"}, {"type": "function", "name": "g"}, {"type": "web_search"}],
      "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "g"}]}})"));
  EXPECT_EQ(request.tools.size(), 2);
  EXPECT_THAT(request.allowed_tools, testing::Optional(ElementsAre("g")));
  EXPECT_EQ(request.tool_choice, ToolChoice::required);
}

}  // namespace
}  // namespace ratoon
