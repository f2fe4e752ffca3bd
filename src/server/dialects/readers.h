// From each dialect's parsed body to the one request. These are pure, and throw only InputError.
#pragma once

#include <map>

#include "assistant/request.h"

namespace ratoon {

ChatRequest read_chat_completions(const Json& json);
ChatRequest read_completions(const Json& json);
ChatRequest read_responses(const Json& json);
ChatRequest read_messages(const Json& json);

// A tool as an OpenAI client declared it. To the model every tool is a function with a flat name.
struct DeclaredTool {
  std::string name;
  std::string space;       // its namespace, if any
  bool free_form = false;  // takes one text, the function's argument `input`
};

// By the name that the model knows.
using DeclaredTools = std::map<std::string, DeclaredTool>;

ChatRequest read_chat_completions(const Json& json, DeclaredTools& declared);
ChatRequest read_responses(const Json& json, DeclaredTools& declared);

}  // namespace ratoon
