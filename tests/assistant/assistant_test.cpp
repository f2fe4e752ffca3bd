#include "assistant/assistant.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "chat/chat_outline.h"
#include "engine/scheduler.h"
#include "shared_data.h"
#include "support/errors.h"

namespace ratoon {
namespace {

using Reason = ReplyEnd::Reason;
using test::throws;
using ::testing::ElementsAre;

constexpr int kContext = 1024;

// The small trained hybrid, with no patience: it gives a heartbeat whenever it has nothing else.
struct TinyAssistant {
  EngineOptions engine{.device = "cpu", .threads = 1, .max_context = kContext};
  ChatOutline outline{Pretrained::read(test::shared_data() / "models/tiny-qwen36", {})};
  Scheduler scheduler{*outline.checkpoint().architecture,
                      *outline.checkpoint().open_weights(engine),
                      engine,
                      {.cache_mb = 64}};
  Assistant assistant{outline, scheduler, {.heartbeat = {}}};
};

struct Answer {
  std::string content, spelled;  // the second by the tokens of its odds
  std::vector<std::string> calls;
  int heartbeats = 0;
  ReplyEnd end;
};

class AssistantTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!exists(test::shared_data() / "models")) GTEST_SKIP() << "no reference data beside the checkout";
  }

  static Assistant& assistant() {
    static TinyAssistant tiny;
    return tiny.assistant;
  }

  static Answer ask(const std::string& question, ChatRequest request = {}) {
    request.messages.insert(request.messages.begin(), {.content = question});
    request.sampling.temperature = 0;
    const std::unique_ptr<Reply> reply = assistant().reply(request, {});
    for (Answer answer;;) {
      const ReplyEvent event = reply->next();
      answer.heartbeats += std::holds_alternative<Heartbeat>(event) ? 1 : 0;
      if (const auto* call = std::get_if<ToolCall>(&event)) answer.calls.push_back(call->arguments.dump());
      if (const auto* delta = std::get_if<ContentDelta>(&event)) {
        answer.content += delta->text;
        for (const TokenOdds& odds : delta->odds) answer.spelled += odds.bytes;
      }
      if (const auto* end = std::get_if<ReplyEnd>(&event)) {
        answer.end = *end;
        return answer;
      }
    }
  }
};

TEST_F(AssistantTest, CallsAsTheRequestAllows) {
  const std::string question = "What is the weather in Paris and Lima?";
  const Json parameters =
      Json::parse(R"({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})");
  const std::vector<Tool> tools = {{"get_weather", "Get the weather in a city.", parameters}};

  const Answer both = ask(question, {.tools = tools});
  EXPECT_THAT(both.calls, ElementsAre(R"({"city":"Paris"})", R"({"city":"Lima"})"));
  EXPECT_EQ(both.end.reason, Reason::calls);
  EXPECT_GT(both.heartbeats, 0);
  EXPECT_THAT(ask(question, {.tools = tools, .parallel_calls = false}).calls, ElementsAre(both.calls.at(0)));

  const Answer none = ask(question, {.tools = tools, .tool_choice = ToolChoice::none, .max_tokens = 60});
  EXPECT_THAT(none.calls, ElementsAre());
  EXPECT_EQ(none.content.find('<'), std::string::npos) << none.content;
  EXPECT_EQ(none.end.usage.cached_tokens, both.end.usage.prompt_tokens - 5);  // all but the reply's opening

  const Answer barred =
      ask(question, {.tools = tools, .allowed_tools = std::set<std::string>{"other"}, .max_tokens = 60});
  EXPECT_THAT(barred.calls, ElementsAre());
  EXPECT_EQ(barred.end.usage.cached_tokens, none.end.usage.cached_tokens);
}

TEST_F(AssistantTest, StopsInTheContentAndCountsUpToThere) {
  const Answer answer = ask("Count from 3 to 9.", {.stop = {"9"}, .top_logprobs = 2});
  EXPECT_EQ(answer.content, "3, 4, 5, 6, 7, 8, ");
  EXPECT_EQ(answer.spelled, answer.content);
  EXPECT_EQ(answer.end.reason, Reason::stop_string);
  // Each byte of the content is a token, and two more lie between it and the reasoning.
  EXPECT_EQ(answer.end.usage.output_tokens, answer.end.usage.reasoning_tokens + 2 + 19);
}

TEST_F(AssistantTest, ContinuesAnAnswer) {
  const ChatMessage begun{ChatMessage::Role::assistant, "3, 4,"};
  EXPECT_EQ(ask("Count from 3 to 9.", {.messages = {begun}, .continue_last = true}).content,
            " 5, 6, 7, 8, 9");
}

TEST_F(AssistantTest, RefusesPromptsThatCannotBeRead) {
  const auto reply = [](const ChatRequest& request) { return [request] { assistant().reply(request, {}); }; };
  EXPECT_NO_THROW(reply({.prompt = std::vector<Token>(kContext - 1)})());
  EXPECT_THAT(reply({.prompt = std::vector<Token>(kContext)}), throws<ContextOverflow>("1024 tokens"));
  EXPECT_THAT(reply({.messages = std::vector<ChatMessage>(20'000)}),
              throws<ContextOverflow>("context of 1024"));
  EXPECT_THAT(reply({.prompt = std::vector<Token>{0, -1}}), throws("prompt[1]", "got -1"));
  EXPECT_THAT(reply({.prompt = std::string()}), throws("empty"));

  const ChatRequest digits{.prompt = std::string(3 << 20, '7')};
  EXPECT_THAT(reply(digits), throws<ContextOverflow>("3145728 tokens"));
  EXPECT_EQ(assistant().count_tokens(digits), 3 << 20);
}

}  // namespace
}  // namespace ratoon
