#include "assistant/template_traits.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "ratoon/error.h"
#include "text/reply_tags.h"

namespace ratoon {
namespace {

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string::npos; }

Json message(const char* role, const char* content) { return {{"role", role}, {"content", content}}; }

std::string first_line(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  text = text.substr(0, text.find('\n'));
  return std::string(text.substr(0, text.find_last_not_of(' ') + 1));
}

}  // namespace

TemplateTraits TemplateTraits::probe(const ChatTemplate& chat_template) {
  // Empty if the template refuses.
  const auto render = [&](const std::vector<Json>& messages, const Json& settings = Json::object()) {
    Json variables = {{"messages", messages}, {"add_generation_prompt", true}};
    variables.update(settings);
    try {
      return chat_template.render(variables).text;
    } catch (const InputError&) {
      return std::string();
    }
  };
  const Json system = message("system", "probe_system");
  const Json user = message("user", "probe_user");
  const Json answer = message("assistant", "probe_answer");

  TemplateTraits traits;
  const std::string late = render({user, answer, system, user});
  traits.takes_late_system =
      contains(late, "probe_system") && late.find("probe_system") > late.find("probe_answer");
  traits.takes_repeated_roles = !render({user, user, answer, answer, user}).empty();
  traits.needs_user = !contains(render({system}), "probe_system");

  const Json tools = Json::parse(R"({"tools": [{"type": "function", "function": {
      "name": "probe_tool", "description": "probe_purpose", "parameters": {"type": "object",
      "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}}}]})");
  const Json call = Json::parse(R"({"role": "assistant", "content": "", "tool_calls": [{"type": "function",
      "id": "123456789", "function": {"name": "probe_tool", "arguments": {"key": "probe_value"}}}]})");
  const Json result = Json::parse(R"({"role": "tool", "content": "", "tool_call_id": "123456789"})");
  const std::string offered = render({user}, tools);
  const std::string called = render({user, call, result}, tools);
  traits.shows_tools = contains(offered, "probe_tool");
  traits.shows_calls = contains(called, "probe_value");
  if (const std::string both = offered + called; contains(both, tags::kCall)) {
    if (contains(both, R"("arguments")")) traits.calls = ReplyFormat::Calls::json;
    if (contains(both, tags::kFunction)) traits.calls = ReplyFormat::Calls::xml;
  }

  // A template for a model that thinks writes a block, or takes one out of an earlier turn.
  Json reasoned = answer;
  reasoned["reasoning_content"] = "probe_thought";
  const std::string earlier =
      render({user, message("assistant", "<think>probe_thought</think>probe_answer"), user});
  traits.thinks = contains(render({user, reasoned}, {{"enable_thinking", false}}), tags::kThink) ||
                  (contains(earlier, "probe_answer") && !contains(earlier, "probe_thought"));

  const std::string open = render({user});
  const std::string closed = render({user}, {{"add_generation_prompt", false}});
  if (open.starts_with(closed)) traits.assistant_header = first_line(open.substr(closed.size()));
  return traits;
}

}  // namespace ratoon
