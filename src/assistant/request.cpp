#include "assistant/request.h"

#include <algorithm>

#include "core/error.h"
#include "engine/cached_sequence.h"
#include "text/field.h"

namespace ratoon {
namespace {

constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopBytes = 1024;
constexpr std::size_t kMaxTemplateArguments = 64;
constexpr int kMaxTopLogprobs = 20;

void check_stops(const std::vector<std::string>& stops) {
  if (stops.size() > kMaxStops) fail("stop: must have at most {} strings, got {}", kMaxStops, stops.size());
  for (std::size_t i = 0; i < stops.size(); ++i) {
    const Field field(fmt::format("stop[{}]", i));
    if (stops[i].empty() || stops[i].size() > kMaxStopBytes) {
      field.reject("must have from 1 to {} bytes, got {}", kMaxStopBytes, stops[i].size());
    }
    field.require_utf8(stops[i]);
  }
}

void check_template_arguments(const Json& arguments) {
  if (arguments.is_null()) return;
  const Field field("chat_template_kwargs");
  field.require_object(arguments);
  if (arguments.size() > kMaxTemplateArguments) {
    field.reject("must have at most {} keys, got {}", kMaxTemplateArguments, arguments.size());
  }
  for (const char* key : {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}) {
    if (arguments.contains(key))
      field.reject(R"(must not set "{}", which the server gives the template)", key);
  }
}

void check_tool_choice(const ChatRequest& request) {
  if (request.tool_choice != ToolChoice::required) return;
  if (request.tools.empty()) fail("tool_choice: requires a call, but there are no tools");
  if (std::ranges::any_of(request.tools, [&](const Tool& tool) { return may_call(request, tool); })) return;
  fail("tool_choice: must name one of the tools, got {}",
       excerpt(Json(request.allowed_tools.value_or(std::set<std::string>()))));
}

void check_messages(const ChatRequest& request) {
  if (request.messages.empty()) fail("messages: must not be empty");
  if (!request.continue_last) return;
  const ChatMessage& last = request.messages.back();
  if (last.role != ChatMessage::Role::assistant || !last.calls.empty()) {
    fail("messages: to be continued, the last one must be an assistant's with no tool calls");
  }
  if (request.response_schema && !last.content.empty()) {
    fail("messages: the last one cannot be continued when the reply must follow a JSON schema");
  }
}

}  // namespace

bool may_call(const ChatRequest& request, const Tool& tool) {
  return request.tool_choice != ToolChoice::none &&
         (!request.allowed_tools || request.allowed_tools->contains(tool.name));
}

void check_request(const ChatRequest& request) {
  if (!request.prompt) check_messages(request);
  check_tool_choice(request);
  check_template_arguments(request.template_arguments);
  check_stops(request.stop);
  if (const int top = request.top_logprobs.value_or(0); top < 0 || top > kMaxTopLogprobs) {
    fail("top_logprobs: must be from 0 to {}, got {}", kMaxTopLogprobs, top);
  }
  check_salt(request.cache_salt);
}

}  // namespace ratoon
