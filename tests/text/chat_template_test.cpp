#include "text/chat_template.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "support/errors.h"
#include "support/temp_dir.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"

namespace ratoon {
namespace {

using test::throws;

class ChatTemplateTest : public ::testing::Test {
 protected:
  ChatTemplate load() const { return ChatTemplate::load(folder_.path()); }

  // The output, with «» around each range of data.
  std::string shown(std::string_view variables = "{}") const {
    Prompt prompt = load().render(parse_json(variables, "variables"));
    for (auto range = prompt.data.rbegin(); range != prompt.data.rend(); ++range) {
      prompt.text.insert(range->end, "»").insert(range->begin, "«");
    }
    return prompt.text;
  }

  std::string render(std::string_view source) const {
    folder_.write("chat_template.jinja", source);
    return shown(R"({"s": " a<b\n", "d": {"k": ["v", 1]}})");
  }

  void expect_failure(const std::string& source, std::string_view message) const {
    EXPECT_THAT([&] { render(source); }, throws("chat_template.jinja, line ", std::string(message)))
        << source;
  }

  void expect_bad_config(std::string_view config, std::string_view message) const {
    folder_.write("tokenizer_config.json", config);
    EXPECT_THAT([&] { load(); }, throws("tokenizer_config.json", std::string(message))) << config;
  }

  test::TempDir folder_;
};

std::string repeated(std::string_view part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part;
  return text;
}

TEST_F(ChatTemplateTest, EachPlaceOverridesTheOneBefore) {
  EXPECT_THAT([&] { load(); }, throws("no chat template", "--chat-template"));
  folder_.write("tokenizer_config.json", R"({"chat_template": "config", "eos_token": "</s>"})");
  EXPECT_EQ(shown(), "config");
  folder_.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(shown(), "json");
  folder_.write("chat_template.jinja", "jinja\n");
  EXPECT_EQ(shown(), "jinja");
  const auto replacement = folder_.write("mine.txt", "\xEF\xBB\xBFmine\r\n{{ eos_token }}\r\n");
  EXPECT_EQ(ChatTemplate::load(folder_.path(), replacement).render(Json::object()).text, "mine\n</s>");
  EXPECT_THAT([&] { ChatTemplate::load(folder_.path(), "absent.jinja"); }, throws("absent.jinja"));
}

TEST_F(ChatTemplateTest, ToolsSelectTheirOwnTemplate) {
  folder_.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "{% unread %}"},
      {"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]})");
  EXPECT_EQ(shown(R"({"tools": null})"), "plain");
  EXPECT_EQ(shown(R"({"tools": []})"), "tools");

  folder_.write("chat_template.jinja", "plain file");
  std::filesystem::create_directory(folder_.path() / "additional_chat_templates");
  folder_.write("additional_chat_templates/tool_use.jinja", "tools file");
  EXPECT_EQ(shown(), "plain file");
  EXPECT_EQ(shown(R"({"tools": []})"), "tools file");
}

TEST_F(ChatTemplateTest, SpecialTokensAreMarkup) {
  folder_.write("chat_template.jinja", "{{ bos_token }},{{ eos_token }},{{ pad_token }},{{ unk_token }}");
  EXPECT_EQ(load().eos_token(), "");
  folder_.write(
      "tokenizer_config.json",
      R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "unk_token": null, "add_bos_token": true})");
  folder_.write("special_tokens_map.json", R"({"eos_token": "old", "pad_token": "<pad>"})");
  EXPECT_EQ(load().eos_token(), "</s>");
  EXPECT_EQ(shown(), "<s>,</s>,<pad>,");
  EXPECT_EQ(shown(R"({"bos_token": "<s>"})"), "«<s>»,</s>,<pad>,");
}

TEST_F(ChatTemplateTest, BadFilesNameTheField) {
  expect_bad_config("[]", "must hold a JSON object");
  expect_bad_config(R"({"chat_template": 3})", "chat_template must be a string or a list");
  expect_bad_config(R"({"chat_template": ""})", "chat_template: is empty");
  expect_bad_config(R"({"chat_template": "a\n{{"})", "chat_template, line 2");
  expect_bad_config(R"({"chat_template": ["a"]})", "chat_template[0] must have");
  expect_bad_config(R"({"chat_template": [{"name": "a", "template": "b"}]})", R"(named "default")");
  expect_bad_config(R"({"chat_template": "a", "eos_token": 2})", "eos_token must be a string");
}

TEST_F(ChatTemplateTest, BadVariablesAreRefused) {
  folder_.write("chat_template.jinja", "a");
  EXPECT_THAT([&] { load().render(Json::array()); }, throws("must be a JSON object"));
  EXPECT_THAT([&] { load().render({{"messages", "\xF0"}}); }, throws("messages must be valid UTF-8"));
}

TEST_F(ChatTemplateTest, DataStaysDataThroughEveryOperation) {
  EXPECT_EQ(render("{{ '[' + s|trim ~ ']' }}"), "[«a<b»]");
  EXPECT_EQ(render("{{ ('xy' + s + 'z')[1:4] }} {{ ('x' + s|trim)[::-1] }} {{ s[1] }}"), "y« a» «b<a»x «a»");
  EXPECT_EQ(render("{{ s.split('<')|join('-') }}{{ '+'.join(s.split() * 2) }}"), "« a»-«b\na<b»+«a<b»");
  EXPECT_EQ(render("{{ s.replace('<', '=') }}{{ 'x?y'|replace('?', d.k[0]) }}"), "« a»=«b\n»x«v»y");
  EXPECT_EQ(render("{{ ('x' ~ s|trim)|upper }} {{ s|trim|e }} {{ s|trim|list|last * 2 }}"),
            "X«A<B» «a&lt;b» «bb»");
  EXPECT_EQ(render("{{ [s, d, 'm']|tojson }}"), R"(["« a<b\n»", {"«k»": ["«v»", 1]}, "m"])");
  EXPECT_EQ(render("{{ [s, d] }}"), R"(['« a<b\n»', {'«k»': ['«v»', 1]}])");
  EXPECT_EQ(render("{{ '(%s)' % d.k[0] }}{{ '({})'.format(d|first) }}{{ s.format() }}"),
            "(«v»)(«k»)« a<b\n»");
  EXPECT_EQ(render("{{ (s + s)|indent(1) }}{{ strftime_now(d.k[0]) }}"), "« a<b»\n « a<b»\n«v»");
  EXPECT_EQ(render("{% macro m(x) %}({{ x }}){% endmacro %}{% set t %}{{ m(d.k[0]) }}{% endset %}{{ t }}"),
            "(«v»)");
  EXPECT_EQ(render("{% generation %}{{ s.removeprefix(' ').splitlines()[0] }}{% endgeneration %}"), "«a<b»");
}

TEST_F(ChatTemplateTest, ErrorsGiveTheLine) {
  expect_failure("a\n{% if s %}\n\nb", "2: 'if' is never closed with 'endif'");
  expect_failure("{% for x in s %}\n{% endif %}",
                 "2: expected 'endfor' for the 'for' of line 1, not 'endif'");
  expect_failure("{# \n #}{{ 'a\nb' +\n s.nothing }}",
                 "3: '+' cannot combine a string and the undefined 'nothing'");
  expect_failure("{% macro m() %}\n{{ raise_exception('No.') }}{% endmacro %}\n{{ m() }}",
                 "2: the template rejects this conversation: No.");
  expect_failure("\n{% break %}", "2: 'break' must be inside a loop");
}

TEST_F(ChatTemplateTest, WhatIsUnsupportedIsNamed) {
  expect_failure("{% include 'a' %}", "the tag 'include' is not supported");
  expect_failure("{{ s|wordwrap }}", "the filter 'wordwrap' is not supported");
  expect_failure("{{ s is escaped }}", "the test 'escaped' is not supported");
  expect_failure("{{ s.zfill(3) }}", "'zfill'");
  expect_failure("{{ '%5s' % s }}", "only %s, %r, %d and %%");
  expect_failure("{{ '{:>5}'.format(s) }}", "the field {:>5}");
  expect_failure("{% for x in s recursive %}{% endfor %}", "a recursive loop");
  expect_failure("{% for x in s %}{% macro m() %}{% endmacro %}{% endfor %}", "a macro inside");
  expect_failure("{% set n = namespace() %}{% set n.a = n %}", "cannot be put in a namespace");
}

TEST_F(ChatTemplateTest, RunawayTemplatesFail) {
  expect_failure("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested at most 1000 deep");
  expect_failure("{{ " + repeated("(", 10000) + " }}", "nested at most 100 deep");
  expect_failure("{{ " + repeated("not ", 10000) + "1 }}", "nested at most 100 deep");
  expect_failure(repeated("{% if 1 %}", 10000), "nested at most 100 deep");
  expect_failure("{{ 1" + repeated(" + 1", 10000) + " }}", "at most 300 operations");
  expect_failure("{{ s * 10 ** 20 }}", "at most 256 MiB");
  expect_failure("{% set t = 'a' * 1000 * 1000 %}{% for i in range(300) %}{{ t }}{% endfor %}",
                 "at most 256 MiB");
  expect_failure("{{ [1] * 10 ** 9 }}", "at most 1000000 items");
  expect_failure("{{ 7 ** 7000 }}", "120 bits");
  expect_failure("{% set t = s * 10 ** 6 %}{% for i in range(10 ** 5) if t %}{% endfor %}",
                 "at most 20000000 steps");
  const std::string grow = "{% set n = namespace(a=1) %}{% for i in range(999) %}{% set n.a = ";
  expect_failure(grow + "[n.a] %}{% endfor %}", "nested at most 200 deep");
  expect_failure(grow + "[n.a, n.a] %}{% endfor %}", "at most 256 MiB");
}

TEST(TemplateBudget, CountsTheWorkInsideOneOperation) {
  const auto print_within_budget = [](const std::string& expression) {
    const std::string values = "{% set xs = range(1000) %}{% set t = 'a' * 1000 * 100 %}";
    jinja::render(jinja::parse(values + "{{ " + expression + " }}", "f"), "f", {}, 100'000);
  };
  EXPECT_NO_THROW(print_within_budget("[xs|sort|sum, t.find('b'), t.strip('b'), xs|tojson]"));
  for (const char* expression :
       {"xs|select('in', xs)|first", "xs|unique|first", "([xs] * 200)|map('sum')|first",
        "([xs] * 200)|tojson", "[xs] * 200", "([t] * 200)|map('length')|first", "([t] * 200)|max(true)",
        "t[:999] ~ 'b' in t", "t.rfind(t[:999])", "t.count(t[:999])", "t.split(t[:999])",
        "t|replace(t[:999], '')", "t.strip(t)", "t|upper", "t|e", "t[::-1]", "xs|join(t)",
        "t.replace('a', '')", "t.startswith((t ~ 'b',) * 200)"}) {
    EXPECT_THAT([&] { print_within_budget(expression); }, throws("at most 100000 steps")) << expression;
  }
}

}  // namespace
}  // namespace ratoon
