#pragma once

#include <string>

#include "core/json.h"

namespace ratoon {

struct Tool {
  std::string name;
  std::string description;
  Json parameters;  // a JSON schema, or null
};

// How a model marks up its reply, which its chat template shows.
struct ReplyFormat {
  // What stands between <tool_call> and </tool_call>.
  enum class Calls {
    json,  // {"name": ..., "arguments": {...}}
    xml,   // <function=NAME>, then <parameter=KEY> for each argument
  };
  enum class Thinking {
    never,     // the model has no think block, or the prompt has closed it
    optional,  // the reply may begin with <think>
    open,      // the prompt ends inside the think block
  };

  Calls calls = Calls::json;
  Thinking thinking = Thinking::never;
  // The content is held to a schema, so once it has begun, a tag is part of one of its strings.
  bool verbatim_content = false;
};

}  // namespace ratoon
