// What the dialects' requests have in common.
#pragma once

#include "server/dialects/body.h"
#include "server/dialects/readers.h"

namespace ratoon {

// Refuses a setting that would change the reply and cannot be honoured. Empty or `harmless`, it passes.
void refuse(BodyValue value, std::string_view why, const Json& harmless = {});

// Sampling, `cache_salt` and `chat_template_kwargs`, which every dialect spells alike.
ChatRequest read_settings(BodyValue body);
std::vector<std::string> read_stop_strings(BodyValue stop);
void read_effort(BodyValue effort, ChatRequest& request);
// Anthropic's `thinking`, which clients of chat completions send too.
void read_thinking(BodyValue thinking, ChatRequest& request);
std::optional<Json> read_response_format(BodyValue format);

// Starts a line, if there is text before it.
void append_line(std::string& text, std::string_view line);
// The text of a typed part, or a placeholder for one that is not text.
std::string read_part(BodyValue part);
// A string, or parts.
std::string read_content(BodyValue content);
ChatMessage::Role read_role(BodyValue role);

Tool read_function(BodyValue function, const char* schema_key);
// Skips the tools that OpenAI hosts or defines.
void add_openai_tools(BodyValue tools, const std::string& space, ChatRequest& request,
                      DeclaredTools& declared);
// `tool_choice` and `parallel_tool_calls`.
void read_openai_tool_choice(BodyValue body, ChatRequest& request);
// A client resends what a model once wrote, so a text that is no JSON object is kept, as the argument
// `input`.
Json read_arguments(BodyValue arguments);
// An earlier call, of a function or a free-form tool.
ToolCall read_openai_call(BodyValue id, BodyValue call);

}  // namespace ratoon
