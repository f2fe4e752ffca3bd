// The one request that every chat dialect is translated to.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "ratoon/session.h"
#include "text/reply_format.h"

namespace ratoon {

struct ToolCall {
  std::string id;  // the client's; empty in a reply
  std::string name;
  Json arguments;  // an object
};

struct ChatMessage {
  enum class Role { system, user, assistant, tool };

  Role role = Role::user;  // a system message may stand anywhere
  std::string content;
  std::string reasoning;        // of an assistant
  std::vector<ToolCall> calls;  // likewise
  std::string call_id;          // that a tool's message answers, if the client says
};

enum class ToolChoice { automatic, none, required };

struct ChatRequest {
  std::vector<ChatMessage> messages;
  // In place of messages: text or tokens to continue, with no template and no markup in the reply.
  std::optional<std::variant<std::string, std::vector<Token>>> prompt;
  bool continue_last = false;  // the reply goes on from the last message, an assistant's

  std::vector<Tool> tools;
  ToolChoice tool_choice = ToolChoice::automatic;
  // The names of those that may be called, if not all. The prompt shows the others too, and so stays cached.
  std::optional<std::set<std::string>> allowed_tools;
  bool strict_tools = false;  // even a call that is not forced must fit its schema
  bool parallel_calls = true;
  std::optional<Json> response_schema;

  std::optional<bool> thinking;  // default: the template's
  std::string effort;            // for a template that reads `reasoning_effort`
  Json template_arguments;       // an object or null; these outrank the two above

  std::optional<int> max_tokens;
  Sampling sampling;
  std::vector<std::string> stop;
  std::optional<int> top_logprobs;  // asks for log-probabilities, with 0 to 20 alternatives
  std::string cache_salt;
};

bool may_call(const ChatRequest& request, const Tool& tool);

// Throws InputError for a request that is wrong whatever the model.
void check_request(const ChatRequest& request);

}  // namespace ratoon
