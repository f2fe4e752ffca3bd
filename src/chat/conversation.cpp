#include "chat/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "text/blank.h"
#include "text/chat_template.h"
#include "text/field.h"

namespace ratoon {
namespace {

constexpr auto kRoles = std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool"});

bool has(const Json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

void require_array(const Json& value, const Field& field) {
  if (!value.is_array()) field.reject("must be an array, got {}", excerpt(value));
}

// Parts are joined here because most templates take only a string.
std::string text_of(const Json& content, const Field& field) {
  if (!content.is_array()) return field.string(content);
  std::string text;
  for (std::size_t i = 0; i < content.size(); ++i) {
    const Field part = field[i];
    part.require_object(content[i]);
    const Json& type = part.member(content[i], "type");
    if (type != "text") part["type"].reject(R"(must be "text", got {})", excerpt(type));
    text += part["text"].string(part.member(content[i], "text"));
  }
  return text;
}

// OpenAI's API has the arguments as JSON text, where templates want an object.
void mend_call(Json& call, const Field& field) {
  field.require_object(call);
  const bool nested = call.contains("function");
  Json& function = nested ? call["function"] : call;
  const Field place = nested ? field["function"] : field;
  place.require_object(function);
  place["name"].string(place.member(function, "name"));

  Json& arguments = function["arguments"];
  if (arguments.is_string()) {
    const std::string text = arguments.get<std::string>();
    arguments = is_blank(text) ? Json() : parse_json(text, place["arguments"].name());
  }
  if (arguments.is_null()) arguments = Json::object();
  place["arguments"].require_object(arguments);
}

void mend_message(Json& message, const Field& field) {
  field.require_object(message);
  const std::string role = field["role"].string(field.member(message, "role"));
  if (std::ranges::find(kRoles, role) == kRoles.end()) {
    field["role"].reject("must be one of {}, got {}", fmt::join(kRoles, ", "), excerpt(role));
  }
  if (role == "assistant" && !has(message, "content")) message["content"] = "";
  message["content"] = text_of(field.member(message, "content"), field["content"]);
  if (has(message, "reasoning_content")) field["reasoning_content"].string(message["reasoning_content"]);

  if (has(message, "tool_calls")) {
    Json& calls = message["tool_calls"];
    require_array(calls, field["tool_calls"]);
    for (std::size_t i = 0; i < calls.size(); ++i) mend_call(calls[i], field["tool_calls"][i]);
  }
  // Some templates ask only whether the key is there.
  if (message.contains("tool_calls") && message["tool_calls"].empty()) message.erase("tool_calls");
}

}  // namespace

struct Conversation::Variables {
  Json json = {{"messages", Json::array()}, {"add_generation_prompt", true}};
};

Conversation::Conversation() : Conversation(Variables()) {}

Conversation::Conversation(Variables variables)
    : variables_(std::make_shared<Variables>(std::move(variables))) {}

Conversation Conversation::parse(std::string_view json, std::string_view source) {
  const Field root(source);
  const Json file = parse_json(json, source);
  if (!file.is_object()) root.reject(R"(must be an object with "messages", got {})", excerpt(file));

  Json messages = root.member(file, "messages");
  if (!messages.is_array() || messages.empty()) {
    root["messages"].reject("must be a non-empty array, got {}", excerpt(messages));
  }
  for (std::size_t i = 0; i < messages.size(); ++i) mend_message(messages[i], root["messages"][i]);
  Variables variables;
  variables.json["messages"] = std::move(messages);

  if (has(file, "tools")) {
    const Json& tools = file["tools"];
    require_array(tools, root["tools"]);
    for (std::size_t i = 0; i < tools.size(); ++i) root["tools"][i].require_object(tools[i]);
    if (!tools.empty()) variables.json["tools"] = tools;
  }
  if (has(file, "enable_thinking")) {
    const Json& thinking = file["enable_thinking"];
    if (!thinking.is_boolean())
      root["enable_thinking"].reject("must be true or false, got {}", excerpt(thinking));
    variables.json["enable_thinking"] = thinking;
  }
  return Conversation(std::move(variables));
}

Conversation Conversation::with_message(std::string_view role, std::string_view content) const {
  Variables variables = *variables_;
  variables.json["messages"].push_back({{"role", role}, {"content", content}});
  return Conversation(std::move(variables));
}

Conversation Conversation::with_thinking(std::optional<bool> thinking) const {
  if (!thinking) return *this;
  Variables variables = *variables_;
  variables.json["enable_thinking"] = *thinking;
  return Conversation(std::move(variables));
}

Prompt Conversation::render(const ChatTemplate& chat_template) const {
  return chat_template.render(variables_->json);
}

}  // namespace ratoon
