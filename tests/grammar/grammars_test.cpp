#include "grammar/grammars.h"

#include <algorithm>
#include <array>

#include "support/errors.h"
#include "support/temp_dir.h"

namespace ratoon {
namespace {

constexpr Token kEnd = 0;

// A token for each ASCII character that a reply needs, whose id is its code.
Tokenizer characters() {
  Json file =
      Json::parse(R"({"added_tokens": [], "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
                              "model": {"vocab": {"Ā": 0, "Ċ": 10, "Ġ": 32}, "merges": []}})");
  for (char code = '!'; code <= '~'; ++code) file["model"]["vocab"][std::string(1, code)] = int{code};
  return Tokenizer::load(test::TempDir().write("tokenizer.json", file.dump()));
}

// By this clock, every piece of work takes the same time.
template <int kMilliseconds>
double stepping_clock() {
  static double now = 0;
  return now += kMilliseconds / 1000.0;
}

bool allows(TokenFilter& filter, Token token) {
  std::array<std::uint32_t, 4> mask{};
  filter.write_mask(mask);
  return (mask.at(token / 32) >> token % 32 & 1) != 0;
}

bool can_write(TokenFilter& filter, std::string_view text) {
  return std::ranges::all_of(text, [&](char c) { return allows(filter, c) && filter.accept(c); }) &&
         allows(filter, kEnd);
}

TEST(Grammars, FreeContentMayBeFollowedOnlyByCallsOfTheRulesTools) {
  Grammars grammars(characters(), 128, {kEnd});
  const auto fits = [&](ReplyFormat::Calls calls, const std::string& text) {
    return can_write(*grammars.filter({.format = {.calls = calls}, .tools = {{"f"}}}), text);
  };
  const auto xml = [](const std::string& name) {
    return "<tool_call>\n<function=" + name + ">\n</function>\n</tool_call>";
  };
  const auto json = [](const std::string& name) {
    return "<tool_call>\n{\"name\": \"" + name + "\", \"arguments\": {}}\n</tool_call>";
  };
  EXPECT_TRUE(fits(ReplyFormat::Calls::xml, "Hm.\n</think>\n\n1 < 2, and <tool> is text"));
  EXPECT_TRUE(fits(ReplyFormat::Calls::xml, "So.\n\n" + xml("f") + "\n" + xml("f")));
  EXPECT_FALSE(fits(ReplyFormat::Calls::xml, xml("g")));
  EXPECT_FALSE(fits(ReplyFormat::Calls::xml, xml("f") + "\n" + xml("g")));
  EXPECT_FALSE(fits(ReplyFormat::Calls::xml, "<function=g>\n</function>"));
  EXPECT_TRUE(fits(ReplyFormat::Calls::json, json("f")));
  EXPECT_FALSE(fits(ReplyFormat::Calls::json, "So.\n" + json("g")));
}

TEST(Grammars, AFilterHasOneAllowanceForAllItsWork) {
  const auto filter = [](TimeAllowance::Clock clock) {
    return Grammars(characters(), 128, {kEnd}, clock).filter({});
  };
  const auto too_slow = test::throws("too intricate");
  EXPECT_TRUE(can_write(*filter(stepping_clock<5>), std::string(5000, 'a')));
  EXPECT_THAT([&] { allows(*filter(stepping_clock<600>), 'a'); }, too_slow);

  const auto repeated = [&](auto step) {
    return [&, step] {
      const auto slow = filter(stepping_clock<200>);
      for (int i = 0; i < 4; ++i) slow->accept('a');
      for (int i = 0; i < 4; ++i) step(*slow);
    };
  };
  EXPECT_NO_THROW(repeated([](TokenFilter&) {})());
  EXPECT_THAT(repeated([](TokenFilter& slow) { allows(slow, 'a'); }), too_slow);
  EXPECT_THAT(repeated([](TokenFilter& slow) { slow.accept('a'); }), too_slow);
  EXPECT_THAT(repeated([](TokenFilter& slow) { slow.rewind(1); }), too_slow);
}

TEST(Grammars, EachOfTheLatestSaltsHasItsOwnCache) {
  Grammars grammars(characters(), 128, {kEnd});
  const ReplyRules rules{.schema = Json{{"type", "integer"}}};
  const auto first = grammars.filter(rules, "a");
  const std::int64_t bytes = grammars.cached_bytes("a");
  EXPECT_GT(bytes, 0);
  EXPECT_EQ(grammars.cached_bytes(""), 0);
  grammars.filter({.schema = Json{{"type", "object"}}}, "b");
  EXPECT_EQ(grammars.cached_bytes("a"), bytes);

  for (int salt = 0; salt < 7; ++salt) grammars.filter(rules, std::to_string(salt));
  EXPECT_EQ(grammars.cached_bytes("6"), bytes);
  EXPECT_EQ(grammars.cached_bytes("a"), 0);
  EXPECT_TRUE(can_write(*first, "12"));
}

}  // namespace
}  // namespace ratoon
