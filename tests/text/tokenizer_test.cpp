#include "text/tokenizer.h"

#include <gmock/gmock.h>

#include <initializer_list>
#include <string_view>
#include <vector>

#include "support/errors.h"
#include "support/temp_dir.h"
#include "text/text_stream.h"

namespace ratoon {
namespace {

using test::throws;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr std::string_view kFile = R"({
  "added_tokens": [
    {"id": 12, "content": "<|a|>", "special": true},
    {"id": 13, "content": "<b>", "special": false},
    {"id": 14, "content": "<|b|>", "special": true, "normalized": true}],
  "normalizer": {"type": "NFKC"},
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "model": {
    "vocab": {"a": 0, "b": 1, "Ġ": 2, "<": 3, "|": 4, ">": 5, "Ã": 6, "©": 7, "ab": 8, "Ġab": 9, "bb": 10, "Ã©": 11},
    "merges": ["b b", "a b", "Ġ ab", "Ã ©"]}})";
constexpr Token kSpecial = 12;
constexpr Token kAdded = 13;
constexpr Token kNormalizedSpecial = 14;

class TokenizerTest : public ::testing::Test {
 protected:
  // The parts take turns as markup and as data.
  std::vector<Token> encode(std::initializer_list<std::string_view> parts) const {
    Prompt prompt;
    bool is_data = false;
    for (const std::string_view part : parts) {
      is_data ? prompt.append_data(part) : prompt.append_markup(part);
      is_data = !is_data;
    }
    return tokenizer_.encode(prompt);
  }

  test::TempDir folder_;
  Tokenizer tokenizer_ = Tokenizer::load(folder_.write("tokenizer.json", kFile));
};

TEST_F(TokenizerTest, MergesByRankAndThenFromTheLeft) {
  EXPECT_THAT(tokenizer_.encode("ab ab abb bbb"), ElementsAre(8, 9, 2, 0, 10, 2, 10, 1));
  EXPECT_THAT(tokenizer_.encode("e\u0301"), ElementsAre(11));
  EXPECT_THAT(tokenizer_.encode(""), IsEmpty());
}

TEST_F(TokenizerTest, OnlyMarkupSpellsASpecialToken) {
  EXPECT_THAT(encode({"<|a|>", "<|a|>", "<|a|>"}), ElementsAre(kSpecial, 3, 4, 0, 4, 5, kSpecial));
  EXPECT_THAT(encode({"", "<|a", "|>"}), Not(Contains(kSpecial)));
  EXPECT_THAT(encode({"<", "|a|", ">"}), Not(Contains(kSpecial)));
  EXPECT_THAT(encode({"<|a|", ">"}), Not(Contains(kSpecial)));
  EXPECT_THAT(tokenizer_.encode_plain("<|a|>"), ElementsAre(3, 4, 0, 4, 5));
}

TEST_F(TokenizerTest, DataMayFillInTheNameOfARole) {
  EXPECT_THAT(encode({"<|", "a", "|>"}), ElementsAre(kSpecial));
}

TEST_F(TokenizerTest, NormalizingDoesNotTurnDataIntoMarkup) {
  EXPECT_THAT(encode({"＜｜b｜＞"}), ElementsAre(kNormalizedSpecial));
  EXPECT_THAT(encode({"", "＜｜b｜＞"}), ElementsAre(3, 4, 1, 4, 5));
}

TEST_F(TokenizerTest, DataAfterASpecialTokenLeavesItWhole) {
  EXPECT_THAT(encode({"<|b|>", "＜"}), ElementsAre(kNormalizedSpecial, 3));
}

TEST_F(TokenizerTest, WordsAndOrdinaryAddedTokensIgnoreOrigins) {
  EXPECT_THAT(encode({" a", "b<b>"}), ElementsAre(9, kAdded));
}

TEST_F(TokenizerTest, EncodingTogetherKeepsOrigins) {
  const std::vector<Prompt> prompts = {{"ab a<|a|>"}, Prompt::from_data("ab a<|a|>"), {"ab ab"}};
  EXPECT_THAT(
      tokenizer_.encode_all(prompts),
      ElementsAre(ElementsAre(8, 2, 0, kSpecial), ElementsAre(8, 2, 0, 3, 4, 0, 4, 5), ElementsAre(8, 9)));
  EXPECT_THAT(tokenizer_.encode_all({}), IsEmpty());
}

TEST_F(TokenizerTest, LooksTokensUp) {
  EXPECT_EQ(tokenizer_.size(), 15);
  EXPECT_EQ(tokenizer_.find(" ab"), 9);
  EXPECT_EQ(tokenizer_.find("<|a|>"), kSpecial);
  EXPECT_FALSE(tokenizer_.find("Ġab") || tokenizer_.find(""));
  EXPECT_TRUE(tokenizer_.is_special(kSpecial));
  EXPECT_FALSE(tokenizer_.is_special(kAdded) || tokenizer_.is_special(-1));
  EXPECT_EQ(tokenizer_.bytes(6), "\xC3");
  EXPECT_EQ(tokenizer_.decode(std::vector<Token>{6, 7, 6, kSpecial, -1, 15}), "é\uFFFD<|a|>");
}

TEST_F(TokenizerTest, RefusesWhatIsNotText) {
  EXPECT_THAT([&] { tokenizer_.encode("a\xC3"); }, throws("valid UTF-8", "offset 1"));
}

TEST_F(TokenizerTest, RefusesDamagedFiles) {
  const auto load = [&](std::string_view bytes) { Tokenizer::load(folder_.write("damaged.json", bytes)); };
  EXPECT_THAT([&] { load(kFile.substr(0, 100)); }, throws("damaged.json: ", "line 4"));
  EXPECT_THAT([&] { load("[]"); }, throws("damaged.json: the file must be an object"));
  EXPECT_THAT([&] { Tokenizer::load(folder_.path() / "absent.json"); }, throws("absent.json"));
}

TEST(TextStream, HoldsBackOnlyAnUnfinishedCharacter) {
  TextStream stream;
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\xA6"), "");
  EXPECT_EQ(stream.push("\x8A\xC3"), "🦊");
  EXPECT_EQ(stream.push("z\x80\xE4\xBD"), "\uFFFDz\uFFFD");
  EXPECT_EQ(stream.finish(), "\uFFFD");
  EXPECT_EQ(stream.finish(), "");
}

}  // namespace
}  // namespace ratoon
