#include "assistant/transcriber.h"

#include <gmock/gmock.h>

#include <random>
#include <string>
#include <vector>

#include "text/unicode.h"

namespace ratoon {
namespace {

using Reason = ReplyEnd::Reason;
using Thinking = ReplyFormat::Thinking;
using Tokens = std::vector<std::string>;
using ::testing::ElementsAre;

constexpr ReplyFormat kThinking{ReplyFormat::Calls::xml, Thinking::open};
const std::string kCall =
    "<tool_call>\n<function=f>\n<parameter=a>\nSTOP\n</parameter>\n</function>\n</tool_call>";

// A reply's events, joined.
struct Transcript {
  std::string reasoning, content, calls;
  std::vector<int> odds;  // the places of their tokens
  ReplyEnd end;
};

Transcript transcribe(ChatRequest request, const std::optional<ReplyFormat>& format, const Tokens& tokens,
                      bool at_limit = false) {
  request.tools = {{.name = "f"}};
  request.top_logprobs = 0;
  Transcriber transcriber(request, format);
  Transcript all;
  int ends = 0;
  const auto append = [](std::string& text, const std::string& more) {
    EXPECT_TRUE(!more.empty() && repair_utf8(more) == more) << more;
    text += more;
  };
  const auto drain = [&] {
    while (const std::optional<ReplyEvent> event = transcriber.take()) {
      EXPECT_EQ(ends, 0);
      if (const auto* delta = std::get_if<ReasoningDelta>(&*event)) append(all.reasoning, delta->text);
      if (const auto* call = std::get_if<ToolCall>(&*event)) all.calls += call->name + call->arguments.dump();
      if (const auto* delta = std::get_if<ContentDelta>(&*event)) {
        append(all.content, delta->text);
        for (const TokenOdds& odds : delta->odds) all.odds.push_back(static_cast<int>(odds.log_probability));
      }
      if (const auto* end = std::get_if<ReplyEnd>(&*event)) {
        all.end = *end;
        ++ends;
      }
    }
  };
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    transcriber.push({tokens[i], static_cast<double>(i)});
    if (tokens.size() % 2 == 0) drain();  // others are taken only at the end
  }
  transcriber.finish(at_limit);
  drain();
  EXPECT_EQ(ends, 1);
  return all;
}

// Every way to cut a short text. Of a long one, every single cut and many random ones.
std::vector<Tokens> cuts_of(const std::string& text) {
  std::vector<Tokens> ways;
  const auto add = [&](const auto& is_cut) {
    Tokens& tokens = ways.emplace_back();
    for (std::size_t i = 0; i < text.size(); ++i) {
      if (i == 0 || is_cut(i)) tokens.emplace_back();
      tokens.back() += text[i];
    }
  };
  if (text.size() <= 12) {
    for (unsigned bits = 0; bits < 1U << text.size(); bits += 2) add([&](auto i) { return bits >> i & 1; });
    return ways;
  }
  std::mt19937 random(text.size());
  for (std::size_t cut = 0; cut < text.size(); ++cut) add([&](auto i) { return i == cut; });
  for (unsigned way = 0; way < 300; ++way) add([&](auto) { return random() % (1 + way % 6) == 0; });
  return ways;
}

// The places of the tokens that hold any of the `size` bytes at `begin`.
std::vector<int> covering(const Tokens& tokens, std::size_t begin, std::size_t size) {
  std::vector<int> places;
  std::size_t at = 0;
  for (int i = 0; i < std::ssize(tokens); at += tokens[i++].size()) {
    if (size > 0 && at < begin + size && at + tokens[i].size() > begin) places.push_back(i);
  }
  return places;
}

TEST(TranscriberTest, TheEarliestStopWinsWhereverTokensAreCut) {
  struct Case {
    std::string text;
    Tokens stops;
    std::string content, stop;
  };
  for (const Case& c : std::vector<Case>{{"xabcdy", {"bc", "abcd"}, "x", "abcd"},
                                         {"xabcey", {"bc", "abcd"}, "xa", "bc"},
                                         {"xabc", {"bc", "abcd"}, "xa", "bc"},
                                         {"xabcd", {"abcd", "ab"}, "x", "ab"},
                                         {"aaabaab", {"aab"}, "a", "aab"},
                                         {"abc", {"abc"}, "", "abc"},
                                         {"one ab", {"abc"}, "one ab", ""},
                                         {"é你好🚀", {"好", "佡"}, "é你", "好"},
                                         {"a\n\nb", {"\n"}, "a", "\n"},
                                         {"a<b<c", {"<c"}, "a<b", "<c"}}) {
    for (const Tokens& tokens : cuts_of(c.text)) {
      for (const auto& format : {std::optional<ReplyFormat>(), std::optional(ReplyFormat{})}) {
        SCOPED_TRACE(::testing::PrintToString(tokens));
        const Transcript all = transcribe({.stop = c.stops}, format, tokens);
        ASSERT_EQ(all.content, c.content);
        ASSERT_EQ(all.end.stop_string, c.stop);
        ASSERT_EQ(all.end.reason, c.stop.empty() ? Reason::end : Reason::stop_string);
        ASSERT_EQ(all.odds, covering(tokens, 0, c.content.size()));
        ASSERT_EQ(all.end.usage.output_tokens, covering(tokens, 0, c.content.size() + c.stop.size()).size());
      }
    }
  }
}

TEST(TranscriberTest, StopsAndOddsConcernOnlyTheContent) {
  const std::string reasoning = "t STOP é 🦊";
  const std::string content = "t <think 你好 STO";
  const std::string before = reasoning + "\n</think>\n\n";
  const std::string reply = before + content + "\n\n" + kCall + "\n" + kCall;
  for (const Tokens& tokens : cuts_of(reply)) {
    SCOPED_TRACE(::testing::PrintToString(tokens));
    const Transcript all = transcribe({.stop = {"STOP"}}, kThinking, tokens);
    ASSERT_EQ(all.reasoning, reasoning);
    ASSERT_EQ(all.content, content);
    ASSERT_EQ(all.calls, R"(f{"a":"STOP"}f{"a":"STOP"})");
    ASSERT_EQ(all.odds, covering(tokens, before.size(), content.size()));
    ASSERT_EQ(all.end.reason, Reason::calls);
    ASSERT_EQ(all.end.usage.output_tokens, tokens.size());
    ASSERT_EQ(all.end.usage.reasoning_tokens, covering(tokens, 0, reasoning.size()).size());
  }
}

TEST(TranscriberTest, EndsAfterOneCallIfAskedTo) {
  const Tokens tokens = {kCall, "\n", kCall, ""};
  const Transcript all = transcribe({.parallel_calls = false}, kThinking, tokens, true);
  EXPECT_EQ(all.calls, R"(f{"a":"STOP"})");
  EXPECT_EQ(all.end.reason, Reason::calls);
  EXPECT_EQ(all.end.usage.output_tokens, 1);
}

TEST(TranscriberTest, DropsCallsThatWereRuledOut) {
  const Transcript all = transcribe({.tool_choice = ToolChoice::none}, kThinking, {"</think>", "a", kCall});
  EXPECT_EQ(all.content, "a");
  EXPECT_EQ(all.calls, "");
  EXPECT_EQ(all.end.reason, Reason::end);
}

TEST(TranscriberTest, TheLimitOutranksACallAndLeaksNoHalfOfTheNext) {
  const Transcript all = transcribe({}, kThinking, {"</think>", kCall, kCall.substr(0, 40)}, true);
  EXPECT_EQ(all.content, "");
  EXPECT_EQ(all.calls, R"(f{"a":"STOP"})");
  EXPECT_EQ(all.end.reason, Reason::length);
}

TEST(TranscriberTest, RawTextKeepsItsMarkupAndCountsSilentTokens) {
  const Transcript all = transcribe({}, std::nullopt, {"<think>", "", kCall, "\xF0\x9F"}, true);
  EXPECT_EQ(all.content, "<think>" + kCall + "\uFFFD");
  EXPECT_THAT(all.odds, ElementsAre(0, 2, 3));
  EXPECT_EQ(all.end.usage.output_tokens, 4);
}

}  // namespace
}  // namespace ratoon
