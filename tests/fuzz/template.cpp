// The input is a template, which is parsed and then rendered for one conversation.

#include "fuzz/fuzz.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"
#include "text/unicode.h"

namespace ratoon::fuzz {
namespace {

using jinja::Value;

// So few that a slow rendering can only mean work that takes no steps.
constexpr std::size_t kSteps = 20'000;

Value data_value(const char* text) { return Value::string(Prompt::from_data(text)); }

Value message_value(const char* role, const char* content) {
  return Value::dict({data_value("role"), data_value("content")}, {data_value(role), data_value(content)});
}

void check_output(const Prompt& output) {
  check(repair_utf8(output.text) == output.text, "the output is UTF-8");
  const ByteRange* previous = nullptr;
  for (const ByteRange& range : output.data) {
    check(range.begin < range.end && range.end <= output.text.size(), "data lies within the output");
    check(previous == nullptr || previous->end < range.begin, "ranges of data are in order and apart");
    previous = &range;
  }
}

}  // namespace

extern "C" int fuzz_template(const char* data, std::size_t size) {
  static const std::vector<jinja::Variable> variables = {
      {"messages",
       Value::list({message_value("system", " Be brief.\n"), message_value("user", "ΟΔΟΣ <ß> 🌱")})},
      {"s", data_value("İ {0} %s,\t'é'\r\n")},
      {"xs", Value::list({Value::integer(3), Value::real(-0.5), Value::boolean(true), Value::none()})}};
  const std::string source = repair_utf8({data, size});
  may_refuse([&] { check_output(jinja::render(jinja::parse(source, "input"), "input", variables, kSteps)); });
  return 0;
}

}  // namespace ratoon::fuzz
