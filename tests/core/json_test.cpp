#include "core/json.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/temp_dir.h"

namespace ratoon {
namespace {

using namespace std::string_literals;
using test::throws;

TEST(ParseJson, KeepsValuesAndTheOrderOfKeys) {
  const std::string text =
      R"({"z":[1,-2,0.5,18446744073709551615,true,null,[]],"a":{"z":"é😀\n\u0000","a":{}},"":false})";
  EXPECT_EQ(parse_json(text, "f.json").dump(), text);
}

TEST(ParseJson, NamesADuplicateKeyAndItsObject) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"a": 1, "b": 2, "a": 1})", R"("a" in the top-level object)"},
      {R"({"a": 1, "\u0061": 2})", R"("a" in the top-level object)"},
      {R"({"q": {"tone": [0, {"x": 1, "x": 2}]}})", R"("x" in q.tone[1];)"},
  };
  for (const auto& [text, where] : cases) {
    EXPECT_THAT([&] { parse_json(text, "f.json"); }, throws("f.json: duplicate key " + where));
  }
}

TEST(ParseJson, SaysWhereAndHowTheTextIsMalformed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {" \n", "is empty"},
      {"{\n  \"é\": 1,\n}", "line 3, column 1: no comma may follow the last item"},
      {R"({"é": 1 "b": 2})", "line 1, column 9: expected ',' or '}'"},
      {"[1 2]", "column 4: expected ',' or ']'"},
      {"{'a': 1}", "column 2: strings need straight double quotes"},
      {"{“a”: 1}", "column 2: strings need straight double quotes"},
      {"{\n// why\n}", "line 2, column 1: JSON has no comments"},
      {R"({"a": True})", "column 7: expected a string in double quotes, a number, true, false or null"},
      {"```json\n{}\n```", "line 1, column 1: remove the Markdown fence"},
      {"[NaN]", "column 2: JSON has no NaN or Infinity"},
      {R"({"arm": {"q01": [0, NaN]}})", "JSON has no NaN or Infinity, as in arm.q01[1]"},
      {"[-Infinity]", "JSON has no NaN or Infinity"},
      {R"({"a": [1)", "the text ends before the value is complete"},
      {R"({"a": })", "expected a value"},
      {"{1: 2}", "expected a key in double quotes"},
      {"{}\n{}", "line 2, column 1: more text follows"},
      {"{}\0{}"s, "column 3: unexpected zero byte"},
      {"[1e999]", "the number is too large"},
      {"[\"one\ntwo\"]", "must be escaped"},
      {R"(["\ud800"])", "surrogate"},
      {"[\"caf\xE9\"]", "UTF-8"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT([&] { parse_json(text, "f.json"); }, throws("f.json: ", message)) << text;
  }
}

TEST(ParseJson, BoundsTheDepth) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(parse_json(nested(128), "f.json").dump(), nested(128));
  for (const int depth : {129, 1'000'000}) {
    EXPECT_THAT([&] { parse_json(nested(depth), "f.json"); }, throws("f.json", "at most 128 levels"));
  }
}

// Searching the object for each new key would take 45 billion comparisons, and outlast the suite's time
// limit.
TEST(ParseJson, ReadsAnObjectWithVeryManyKeys) {
  std::string text = "{";
  for (int i = 0; i < 300'000; ++i) text.append("\"").append(std::to_string(i)).append("\":0,");
  text.back() = '}';
  const Json object = parse_json(text, "f.json");
  EXPECT_EQ(object.size(), 300'000);
  EXPECT_EQ(std::prev(object.end()).key(), "299999");
}

TEST(ReadJson, ReadsWhatWindowsSavesAndNamesTheFile) {
  const test::TempDir dir;
  EXPECT_EQ(read_json(dir.write("bom.json", "\uFEFF[\r\n1]\r\n")).dump(), "[1]");
  EXPECT_EQ(read_json(dir.write("wide.json", "\xFF\xFE[\0\r\0\n\0]\0"s)).dump(), "[]");
  EXPECT_THAT([&] { read_json(dir.write("bad.json", "[\r\n1,\r\n]")); }, throws("bad.json", "line 3"));
}

}  // namespace
}  // namespace ratoon
