#include "text/reply_parser.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

namespace ratoon {
namespace {

using Kind = ReplyPiece::Kind;
using Calls = ReplyFormat::Calls;
using Thinking = ReplyFormat::Thinking;
using Lines = std::vector<std::string>;

constexpr ReplyFormat kXml{Calls::xml};
constexpr ReplyFormat kXmlThinking{Calls::xml, Thinking::open};
constexpr ReplyFormat kJson{Calls::json};
constexpr ReplyFormat kJsonThinking{Calls::json, Thinking::optional};
constexpr bool kCutOff = true;

std::vector<Tool> with_schema(std::string_view schema) { return {{"f", "", parse_json(schema, "schema")}}; }

const std::vector<Tool>& tools() {
  static const auto offered =
      with_schema(R"({"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}})");
  return offered;
}

// A line for each run of text and each call.
Lines read_parts(ReplyParser parser, const Lines& parts, bool cut_off) {
  Lines lines;
  const auto add = [&](const std::vector<ReplyPiece>& pieces) {
    for (const ReplyPiece& piece : pieces) {
      EXPECT_FALSE(piece.text.empty());
      const std::string mark = piece.kind == Kind::content ? "say:" : "think:";
      if (piece.kind == Kind::call) {
        lines.push_back(piece.text + piece.arguments.dump());
      } else if (!lines.empty() && lines.back().starts_with(mark)) {
        lines.back() += piece.text;
      } else {
        lines.push_back(mark + piece.text);
      }
    }
  };
  for (const std::string& part : parts) add(parser.push(part));
  add(parser.finish(cut_off));
  return lines;
}

// Also checks that no cut of the text, nor all at once, changes the result.
Lines read(ReplyFormat format, const std::string& text, bool cut_off = false,
           const std::vector<Tool>& offered = tools()) {
  Lines whole = read_parts({format, offered}, {text}, cut_off);
  Lines bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    bytes.push_back(text.substr(i, 1));
    EXPECT_EQ(read_parts({format, offered}, {text.substr(0, i), text.substr(i)}, cut_off), whole) << text;
  }
  EXPECT_EQ(read_parts({format, offered}, bytes, cut_off), whole) << text;
  return whole;
}

std::string parameter(const std::string& key, const std::string& value) {
  return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
}

std::string xml_call(const std::string& parameters, const std::string& name = "f") {
  return "<tool_call>\n<function=" + name + ">\n" + parameters + "</function>\n</tool_call>";
}

std::string block(const std::string& body) { return "<tool_call>\n" + body + "\n</tool_call>"; }

const std::string kXmlCall = xml_call(parameter("n", "1"));
const std::string kJsonCall = block(R"({"name": "f", "arguments": {"n": 1}})");
const std::string kCalled = R"(f{"n":1})";

struct Case {
  std::string text;
  Lines expected;
};

void expect_all(ReplyFormat format, const std::vector<Case>& cases, bool cut_off = false) {
  for (const auto& [text, expected] : cases) EXPECT_EQ(read(format, text, cut_off), expected) << text;
}

TEST(ReplyParser, SeparatesReasoningFromContent) {
  expect_all(kXmlThinking, {{"Hm.\n\nSo.\n</think>\n\nYes.", {"think:Hm.\n\nSo.", "say:Yes."}},
                            {"\n</think>\n\n    indented \n", {"say:    indented \n"}},
                            {"<think>\nTwice.</think>Yes.", {"think:Twice.", "say:Yes."}},
                            {"Never closed\n", {"think:Never closed\n"}},
                            {"a\n</think>\n\n</think>\n\nb", {"think:a", "say:b"}}});
  expect_all(kJsonThinking, {{"<think>\nHm.\n</think>\n\nYes.", {"think:Hm.", "say:Yes."}},
                             {"\n<think>\n\n</think>\n\n", {}},
                             {"Yes.\n</think>\n\nNo.", {"say:Yes.\n\nNo."}},
                             {"<thi</think>nk>", {"say:<thi nk>"}},
                             {"A <think> hides nothing.", {"say:A  hides nothing."}}});
}

TEST(ReplyParser, LeavesOtherTextAlone) {
  for (const std::string text :
       {" \n a \n\n", "\n", "1 < 2 <<th> <thinker> </t <", "{\"name\": \"f\"}}",
        "Write <function=f> or </parameter>.\n<function=g>", "caf\u00e9 <tool_cal"}) {
    EXPECT_EQ(read(kXml, text), Lines{"say:" + text});
  }
  EXPECT_EQ(read(kXml, kXmlCall, false, {}), Lines{"say:" + kXmlCall});
}

TEST(ReplyParser, KeepsTagsInContentThatFollowsASchema) {
  const std::string json = R"({"a": "<think></think><tool_call>"})";
  EXPECT_EQ(read({Calls::xml, Thinking::open, true}, "Hm.\n</think>\n\n" + json),
            (Lines{"think:Hm.", "say:" + json}));
}

TEST(ReplyParser, HoldsBackOnlyWhatMayBeMarkup) {
  ReplyParser parser(kXml, tools());
  EXPECT_EQ(parser.push("One <t").at(0).text, "One");
  EXPECT_EQ(parser.push("d>").at(0).text, " <td>");
  EXPECT_EQ(parser.push(kXmlCall).at(0).kind, Kind::call);
}

TEST(ReplyParser, ReadsCallsAmongText) {
  for (const std::string& call : {kXmlCall, kJsonCall}) {
    const std::string two_calls = fmt::format("{0}\n{0}\n", call);
    expect_all(kXmlThinking,
               {{"Hm.\n</think>\n\nWait.\n\n" + two_calls, {"think:Hm.", "say:Wait.", kCalled, kCalled}},
                {"Hm.\n\n" + call + "\n</think>\n\n", {"think:Hm.", kCalled}},
                {"Hm.\n" + call, {"think:Hm.", kCalled}},
                {"</think>A\n\n" + call + "\nB", {"say:A", kCalled, "say:\nB"}},
                {"Use <tool_call> here.\n</think>\n\nNo.", {"think:Use  here.", "say:No."}}});
  }
  // A template of JSON calls writes the content whole, and then one line break.
  expect_all(kJson, {{"Wait.\n" + kJsonCall, {"say:Wait.", kCalled}},
                     {"Wait. \n\n" + kJsonCall, {"say:Wait. \n", kCalled}},
                     {"\n\n" + kJsonCall, {kCalled}}});
}

TEST(ReplyParser, KeepsAStringArgumentExactly) {
  const Lines values = {"",
                        "\n",
                        "  a\t",
                        "\n\na\n\n",
                        "12",
                        "null",
                        "\"a\"",
                        "a\r",
                        "\\\"}",
                        "a </parameter> b",
                        "a</parameter>",
                        "</parameter>",
                        "a\n</parameter> b",
                        "a </parameter><parameter=n> b",
                        "<think>\n</think>",
                        "a\n</tool_call>\nb",
                        "a\n</function>\n</tool_call>",
                        "a\n<parameter=n>\n2",
                        kJsonCall};
  for (const std::string& value : values) {
    const Json arguments = {{"s", value}, {"n", 1}};
    const Lines expected = {"f" + arguments.dump()};
    EXPECT_EQ(read(kXml, xml_call(parameter("s", value) + parameter("n", "1"))), expected);
    EXPECT_EQ(read(kJson, block(Json{{"name", "f"}, {"arguments", arguments}}.dump())), expected);
  }
}

TEST(ReplyParser, TypesArgumentsByTheSchema) {
  const std::vector<Lines> cases = {
      // The argument's schema, its text, and its value.
      {R"({"type": "integer"})", " -12 ", "-12"},
      {R"({"type": "integer"})", "1.5", R"("1.5")"},
      {R"({"type": "integer"})", "100000000000000000001", R"("100000000000000000001")"},
      {R"({"type": "integer"})", "twelve", R"("twelve")"},
      {R"({"type": "number"})", "1.50", "1.5"},
      {R"({"type": "number"})", "1e999", R"("1e999")"},
      {R"({"type": "boolean"})", "True", "true"},
      {R"({"type": "boolean"})", "false", "false"},
      {R"({"type": "boolean"})", "1", R"("1")"},
      {R"({"type": "array"})", R"([1, "</parameter>"])", R"([1,"</parameter>"])"},
      {R"({"type": "object"})", R"({"b": 1, "a": 2, "b": 3})", R"({"b":3,"a":2})"},
      {R"({"type": "object"})", "[]", R"("[]")"},
      {R"({"type": "string"})", "None", R"("None")"},
      {R"({"type": "string", "nullable": true})", "None", "null"},
      {R"({"type": ["string", "null"]})", "null", "null"},
      {R"({"type": ["string", "null"]})", "7", R"("7")"},
      {R"({"type": ["string", "number"]})", "7", "7"},
      {R"({"type": ["string", "number"]})", "3.10", R"("3.10")"},
      {R"({"anyOf": [{"type": "integer"}, {"type": "null"}]})", "7", "7"},
      {R"({"oneOf": [{"type": "string"}, {"type": "array"}]})", "[7]", "[7]"},
      {R"({"enum": ["1", 2]})", "1", R"("1")"},
      {R"({"enum": ["1", 2]})", "2", "2"},
      {R"({"enum": ["a"]})", R"("a")", R"("a")"},
      {R"({"const": true})", "true", "true"},
      {R"({"$ref": "#/$defs/text"})", "7", R"("7")"},
      {R"({"allOf": [{"$ref": "#/$defs/count"}]})", "7", "7"},
      {R"({"$ref": "#/$defs/loop"})", "7", R"("7")"},
      {R"({"$ref": "#nowhere", "type": 3, "anyOf": 4})", "7", R"("7")"},
      {"{}", "[7]", "[7]"},
  };
  const std::string definitions = R"("$defs": {"text": {"type": "string"}, "count": {"type": "integer"},
      "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, {"$ref": "#/$defs/loop"}]}})";
  for (const Lines& row : cases) {
    const auto offered = with_schema(R"({"properties": {"a": )" + row[0] + "}, " + definitions + "}");
    EXPECT_EQ(read_parts({kXml, offered}, {xml_call(parameter("a", row[1]))}, false),
              Lines{"f{\"a\":" + row[2] + "}"})
        << row[0];
  }
}

TEST(ReplyParser, FindsArgumentsBehindTheRootOfASchema) {
  const auto offered = with_schema(R"({"$ref": "#/$defs/a", "additionalProperties": {"type": "boolean"},
      "$defs": {"a": {"anyOf": [{"$ref": "#"}, {"properties": {"n": {"type": "integer"}}}]}}})");
  EXPECT_EQ(read_parts({kXml, offered}, {xml_call(parameter("n", "1") + parameter("b", "true"))}, false),
            Lines{R"(f{"n":1,"b":true})"});
}

TEST(ReplyParser, PassesOnWhatTheToolsDoNotDeclare) {
  expect_all(kXml, {{xml_call(parameter("n", "1"), "g"), {R"(g{"n":"1"})"}},
                    {xml_call(parameter("x", "1")), {R"(f{"x":"1"})"}},
                    {xml_call(""), {"f{}"}}});
}

TEST(ReplyParser, ForgivesSlipsInXml) {
  const std::string start = "<tool_call>\n<function=f>\n<parameter=n>\n1";
  for (const std::string& text :
       Lines{start + "\n</parameter>\n</function>", start + "\n</parameter>\n",
             start + "\n</function>\n</tool_call>", start + "\n</parameter>\n</tool_call>",
             start + "</parameter>\n</function>\n</tool_call>",
             start + "\n</parameter>\n</function>\n</function>\n</tool_call>\n</tool_call>",
             kXmlCall.substr(12),
             "<tool_call><function=\"f\"><parameter=n>1</parameter></function></tool_call>",
             xml_call("{\"n\": 1}\n"), xml_call(parameter("n", "0") + parameter("n", "1"))}) {
    EXPECT_EQ(read(kXml, text), Lines{kCalled}) << text;
  }
  expect_all(kXml,
             {{xml_call("<parameter=s>\na</parameter>\n" + parameter("n", "1")), {R"(f{"s":"a","n":1})"}},
              {start + "</parameter>\n</function>\n</tool_call>\n" + kXmlCall, {kCalled, kCalled}},
              {start + "\n</parameter>\n" + kXmlCall, {kCalled, kCalled}}});
}

TEST(ReplyParser, ForgivesSlipsInJson) {
  for (const std::string body :
       {R"({"name": "f", "arguments": "{\"n\": 1}"})", R"({"arguments": {"n": "1"}, "name": "f"})",
        R"({"name": "f", "parameters": {"n": 1}})", R"({"name": "f", "arguments": {"n": 1})",
        R"({"name": "f", "arguments": {"n": 0, "n": 1}}})"}) {
    expect_all(kJson, {{block(body) + kJsonCall, {kCalled, kCalled}}, {"<tool_call>" + body, {kCalled}}});
  }
  expect_all(kJson, {{block(R"({"name": "f"} {"name": "g", "arguments": ""})"), {"f{}", "g{}"}},
                     {block("{\"name\": \"f\", \"arguments\": {\"s\": \"a\nb\"}}"), {R"(f{"s":"a\nb"})"}}});
}

TEST(ReplyParser, ShowsAMalformedCallAsText) {
  for (const std::string body :
       {R"({"name": "f", "arguments": {"n": }})", R"({"name": "f", "n": 1})", R"({"name": 1})",
        R"({"name": "f", "arguments": [1]})", R"({"name": "f", "arguments": "n"})",
        R"({"name": "f", "arguments": {"s": "a}})", "f(n=1)"}) {
    EXPECT_EQ(read(kJson, block(body) + "\n" + kJsonCall), (Lines{"say:" + body, kCalled}));
  }
  expect_all(kXml, {{xml_call("n is 1\n"), {"say:f:\nn is 1"}},
                    {"<tool_call>\n<function=f>\n<parameter=s>\nrm -r /", {"say:f:\ns:\nrm -r /"}}});
  expect_all(kXmlThinking,
             {{"<tool_call><function=f> is how.\n</think>\n\nNo.", {"think:f: is how.", "say:No."}}});
}

TEST(ReplyParser, DropsACallThatIsCutOff) {
  for (const auto& [call, last] : {std::pair(kXmlCall, "</function>"), std::pair(kJsonCall, "}}")}) {
    const std::size_t whole = call.find(last) + std::string_view(last).size();
    for (std::size_t size = 1; size <= call.size(); ++size) {
      Lines expected = {"say:Wait.", kCalled};
      if (size >= whole) expected.push_back(kCalled);
      const Lines lines =
          read_parts({kXml, tools()}, {"Wait.\n\n", call, "\n", call.substr(0, size)}, kCutOff);
      EXPECT_EQ(lines, expected) << call.substr(0, size);
    }
  }
  expect_all(kXmlThinking, {{"Hm.\n</thi", {"think:Hm."}}, {"Hm.\n<", {"think:Hm."}}}, kCutOff);
  EXPECT_EQ(read(kXml, "1 <", kCutOff, {}), Lines{"say:1 <"});
}

TEST(ReplyParser, ReadsAnyJumbleAlikeWhereverItIsCut) {
  const Lines parts = {"<think>",
                       "</think>",
                       "<tool_call>",
                       "</tool_call>",
                       "<function=f>",
                       "</function>",
                       "<parameter=s>",
                       "</parameter>",
                       "\n",
                       "\n",
                       " ",
                       "a",
                       "1",
                       "<",
                       ">",
                       "{",
                       "}",
                       "\"",
                       "\\",
                       R"({"name": "f")",
                       "<thi",
                       "nk>",
                       "</tool_",
                       "call>"};
  std::mt19937 random(1);
  for (int round = 0; round < 600; ++round) {
    std::string text;
    for (unsigned count = random() % 12; count > 0; --count) text += parts[random() % parts.size()];
    for (const std::string& line : read(round % 2 == 0 ? kXmlThinking : kJson, text, round % 3 == 0)) {
      if (!line.starts_with("say:")) continue;
      for (int tag = 0; tag < 4; ++tag) EXPECT_EQ(line.find(parts[tag]), std::string::npos) << text;
    }
  }
}

TEST(ReplyParser, SurvivesDeepNesting) {
  const std::string deep = std::string(30000, '[') + std::string(30000, ']');
  const std::string body = R"({"name": "f", "arguments": {"n": )" + deep + "}}";
  EXPECT_TRUE(read_parts({kJson, tools()}, {block(body)}, false) == Lines{"say:" + body});
}

}  // namespace
}  // namespace ratoon
