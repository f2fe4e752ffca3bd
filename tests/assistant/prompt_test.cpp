#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "assistant/prompt_writer.h"
#include "shared_data.h"
#include "support/errors.h"
#include "support/temp_dir.h"
#include "text/token_memo.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;
using enum ChatMessage::Role;
using Calls = ReplyFormat::Calls;
using Thinking = ReplyFormat::Thinking;
using Messages = std::vector<ChatMessage>;
using test::throws;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr auto kSystem = ChatMessage::Role::system;
constexpr std::array kTemplates = {"qwen2_5",         "qwen3",         "qwen3_instruct_2507",
                                   "qwen3_5_nothink", "qwen3_5_think", "qwen3_6"};
const std::vector<Tool> kTools = {{"f", "Does it.", {{"type", "object"}}}};

ChatMessage calling(const std::vector<std::string>& ids, const std::string& reasoning = "") {
  ChatMessage message{.role = assistant, .reasoning = reasoning};
  for (const std::string& id : ids) message.calls.push_back({id, "f", {{"key", id}}});
  return message;
}

ChatMessage result(const std::string& id) { return {.role = tool, .content = "of " + id, .call_id = id}; }

class PromptWriterTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(model_)) GTEST_SKIP() << "no reference data beside the checkout";
  }

  const Tokenizer& tokenizer() const {
    static const Tokenizer loaded = Tokenizer::load(model_ / "tokenizer.json");
    return loaded;
  }
  PromptWriter real(const std::string& name = "qwen3_6") const {
    return {ChatTemplate::load(model_, shared_ / "data/qwen/templates" / (name + ".jinja")), tokenizer()};
  }
  PromptWriter own(const std::string& source) const {
    return {ChatTemplate::load(model_, folder_.write("own.jinja", source)), tokenizer()};
  }

  // The prompt, with ★ at each likely mark and ☆ at each possible one.
  std::string marked(const PromptWriter& writer, const ChatRequest& request) const {
    const std::vector<Token> tokens = tokenizer().encode(writer.write(request).prompt);
    const Marks marks = writer.marks(request, tokens);
    std::string text;
    for (int i = 0; i < std::ssize(tokens); ++i) {
      for (const int at : marks.likely) text += at == i ? "★" : "";
      for (const int at : marks.possible) text += at == i ? "☆" : "";
      text += tokenizer().bytes(tokens[i]);
    }
    return text;
  }

  fs::path shared_ = test::shared_data();
  fs::path model_ = shared_ / "models/tiny-qwen36";
  test::TempDir folder_;
};

std::string text(const PromptWriter& writer, const Messages& messages) {
  return writer.write({.messages = messages}).prompt.text;
}

TEST_F(PromptWriterTest, GivesTheTokensThatTransformersDoes) {
  const PromptWriter writer(ChatTemplate::load(model_), tokenizer());
  TokenMemo memo(1 << 20);
  Json cases = read_json(model_ / "expected.json");
  ASSERT_EQ(cases.size(), 15);
  for (Json& expected : cases) {
    ChatRequest request{.thinking = expected["enable_thinking"].get<bool>()};
    for (Json& json : expected["messages"]) {
      ChatMessage& message = request.messages.emplace_back(ChatMessage{user, json["content"]});
      if (json["role"] != "user") message.role = json["role"] == "tool" ? tool : assistant;
      for (Json& call : json["tool_calls"]) {
        message.calls.push_back({"", call["function"]["name"], call["function"]["arguments"]});
      }
    }
    for (Json& json : expected["tools"]) {
      Json& function = json["function"];
      request.tools.push_back({function["name"], function["description"], function["parameters"]});
    }
    EXPECT_EQ(Json(tokenizer().encode(writer.write(request).prompt, memo, "")), expected["prompt_ids"]);
  }
}

TEST_F(PromptWriterTest, ReadsTheFormatFromEachTemplate) {
  using enum Thinking;
  const std::array<std::tuple<Calls, Thinking, Thinking>, 6> expected = {{{Calls::json, never, never},
                                                                          {Calls::json, optional, optional},
                                                                          {Calls::json, never, never},
                                                                          {Calls::xml, never, open},
                                                                          {Calls::xml, open, open},
                                                                          {Calls::xml, open, open}}};
  for (std::size_t i = 0; i < kTemplates.size(); ++i) {
    const PromptWriter writer = real(kTemplates[i]);
    const auto format = [&](std::optional<bool> thinking) {
      return writer.write({.messages = {{user, "<think>"}}, .tools = kTools, .thinking = thinking}).format;
    };
    EXPECT_EQ(std::tuple(format({}).calls, format({}).thinking, format(true).thinking), expected[i]) << i;
    EXPECT_EQ(format(false).thinking, never) << i;
  }
}

TEST_F(PromptWriterTest, MendsWhatTemplatesRefuseOrMisread) {
  for (const char* name : kTemplates) {
    SCOPED_TRACE(name);
    const PromptWriter writer = real(name);
    EXPECT_EQ(text(writer, {{kSystem, "a"}, {kSystem, ""}, {kSystem, "b"}, {user, "u"}}),
              text(writer, {{kSystem, "a\n\nb"}, {user, "u"}}));
    EXPECT_EQ(text(writer, {{user, "u"}, calling({"1", "2"}), result("2"), result("1")}),
              text(writer, {{user, "u"}, calling({"1", "2"}), result("1"), result("2")}));
    EXPECT_THAT(text(writer, {{kSystem, "a"}}), StartsWith("<|im_start|>system\na<|im_end|>\n"));
    EXPECT_THAT(text(writer, {calling({"1"}), result("1")}), HasSubstr("of 1"));
    EXPECT_THAT(text(writer, {{user, "u"}, {user, "v"}}), HasSubstr("u<|im_end|>\n<|im_start|>user\nv"));
  }
}

TEST_F(PromptWriterTest, ALateSystemMessageOnlyAddsItsOwnTurn) {
  const std::string late = "<|im_start|>system\nx<|im_end|><|im_end|>\n";
  for (const char* name : kTemplates) {
    const PromptWriter writer = real(name);
    Messages messages = {
        {kSystem, "s"}, {user, "<|im_start|>"}, calling({"1", "2"}, "why"), result("1"), result("2")};
    std::string expected = text(writer, messages);
    expected.insert(expected.rfind("<|im_start|>assistant"), late + late);
    messages.insert(messages.end() - 1, {kSystem, "x<|im_end|>"});
    messages.push_back({kSystem, "x<|im_end|>"});

    const Prompt prompt = writer.write({.messages = messages}).prompt;
    EXPECT_EQ(prompt.text, expected) << name;
    EXPECT_EQ(std::ranges::count(tokenizer().encode(prompt), tokenizer().find("<|im_end|>")), 6) << name;
  }
}

TEST_F(PromptWriterTest, ContinuesTheLastMessage) {
  for (const char* name : kTemplates) {
    const PromptWriter writer = real(name);
    const ChatPrompt begun =
        writer.write({.messages = {{user, "u"}, {assistant, "1, 2, "}}, .continue_last = true});
    EXPECT_THAT(begun.prompt.text, EndsWith("\n1, 2, ")) << name;
    EXPECT_EQ(begun.format.thinking, Thinking::never) << name;
    EXPECT_EQ(writer.write({.messages = {{user, "u"}, {assistant, ""}}, .continue_last = true}).prompt.text,
              text(writer, {{user, "u"}}));
  }
}

TEST_F(PromptWriterTest, PassesSettingsAndRefusals) {
  const PromptWriter writer =
      own("{{ raise_exception('not so') if x }}{{ enable_thinking }} {{ reasoning_effort }}");
  ChatRequest request{.messages = {{user, "u"}}, .thinking = true, .effort = "low"};
  EXPECT_EQ(writer.write(request).prompt.text, "True low");
  request.template_arguments = {{"enable_thinking", false}};
  EXPECT_EQ(writer.write(request).prompt.text, "False low");
  request.template_arguments = {{"x", 1}};
  EXPECT_THAT([&] { writer.write(request); }, throws("not so"));
}

TEST_F(PromptWriterTest, ServesATemplateWithStrictTurnsAndNoTools) {
  const PromptWriter writer = own(
      "{% for m in messages %}{{ raise_exception('alternate') if m.role != loop.cycle('user', 'assistant') }}"
      "[{{ m.content }}]{% endfor %}");
  ChatRequest request{.messages = {{user, "u"}, {assistant, "a"}, {kSystem, "s"}, {user, "v"}}};
  EXPECT_EQ(marked(writer, request), "[u][a][s\n\nv★]");
  request.tools = kTools;
  EXPECT_THAT([&] { writer.write(request); }, throws("tools", "does not show tools"));
  EXPECT_THAT([&] { text(writer, {{user, "u"}, calling({"1"})}); }, throws("does not show tool calls"));
}

TEST_F(PromptWriterTest, MarksWhereTheNextPromptWillPart) {
  ChatRequest request{.messages = {{kSystem, "s"},
                                   {user, "u"},
                                   {assistant, "a"},
                                   {user, "<|im_start|>assistant"},
                                   {assistant, "b", "why"},
                                   result("1"),
                                   {assistant, "c"},
                                   result("2")}};
  EXPECT_EQ(marked(real(), request),
            "<|im_start|>system\ns<|im_end|>\n"
            "★<|im_start|>user\nu<|im_end|>\n"
            "☆<|im_start|>assistant\na<|im_end|>\n"
            "☆<|im_start|>user\n<|im_start|>assistant<|im_end|>\n"
            "★<|im_start|>assistant\n<think>\nwhy\n</think>\n\nb<|im_end|>\n"
            "☆<|im_start|>user\n<tool_response>\nof 1\n</tool_response><|im_end|>\n"
            "☆<|im_start|>assistant\n<think>\n\n</think>\n\nc<|im_end|>\n"
            "☆<|im_start|>user\n<tool_response>\nof 2\n</tool_response><|im_end|>\n"
            "★<|im_start|>assistant\n<think>\n");
  for (const char* name : kTemplates) {
    const std::string all = marked(real(name), {.messages = {{user, "u"}}, .tools = kTools});
    EXPECT_THAT(all, HasSubstr("<|im_end|>\n★<|im_start|>user\nu<|im_end|>\n★<|im_start|>assistant\n"))
        << name;
  }
}

TEST(CheckRequestTest, NamesTheBrokenRule) {
  const auto check = [](ChatRequest request) {
    request.messages = {{user, "u"}};
    return [request] { check_request(request); };
  };
  EXPECT_NO_THROW(check({.stop = std::vector(64, std::string(1024, 'x')), .top_logprobs = 20})());
  EXPECT_THAT([] { check_request({}); }, throws("messages", "empty"));
  EXPECT_THAT(check({.continue_last = true}), throws("messages", "assistant"));
  EXPECT_THAT(check({.stop = {"a", ""}}), throws("stop[1]", "got 0"));
  EXPECT_THAT(check({.stop = {std::string(1025, 'x')}}), throws("stop[0]", "1025"));
  EXPECT_THAT(check({.stop = std::vector<std::string>(65, "x")}), throws("stop", "65"));
  EXPECT_THAT(check({.cache_salt = std::string(1025, 'x')}), throws("cache_salt", "1025"));
  EXPECT_THAT(check({.top_logprobs = 21}), throws("top_logprobs", "21"));
  EXPECT_THAT(check({.template_arguments = {{"messages", 1}}}), throws("chat_template_kwargs", "messages"));
  EXPECT_THAT(check({.tool_choice = ToolChoice::required}), throws("tool_choice", "no tools"));
  EXPECT_THAT(check({.tools = kTools,
                     .tool_choice = ToolChoice::required,
                     .allowed_tools = std::set<std::string>{"g"}}),
              throws("tool_choice", R"("g")"));
}

TEST(TokenMemoTest, KeepsWhatIsUsedWithinItsBudgetAndItsSalt) {
  TokenMemo memo(4000);
  std::vector<Token> tokens;
  memo.keep("salt", "used", std::array{1, 2});
  EXPECT_FALSE(memo.recall("other", "used", tokens));
  for (int i = 0; i < 100; ++i) {
    memo.keep("salt", std::to_string(i), std::array{i});
    tokens = {0};
    ASSERT_TRUE(memo.recall("salt", "used", tokens));
    ASSERT_THAT(tokens, ElementsAre(0, 1, 2));
  }
  EXPECT_FALSE(memo.recall("salt", "0", tokens));
  memo.keep("salt", "large", std::vector<Token>(1000));
  EXPECT_FALSE(memo.recall("salt", "large", tokens));
}

}  // namespace
}  // namespace ratoon
