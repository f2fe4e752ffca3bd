// The one stream of events that every chat dialect is translated from.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "assistant/request.h"

namespace ratoon {

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;  // of the prompt's
  int output_tokens = 0;
  int reasoning_tokens = 0;  // of the output's
};

struct TokenOdds {
  std::string bytes;  // may be part of a character
  double log_probability = 0;
  std::vector<TokenOdds> top;
};

// Nothing has come for a while: the request is queued, its prompt is being read, or a call is not yet whole.
struct Heartbeat {};

struct ReasoningDelta {
  std::string text;
};

struct ContentDelta {
  std::string text;
  std::vector<TokenOdds> odds;  // if they were asked for
};

// Always the last event.
struct ReplyEnd {
  enum class Reason { end, stop_string, calls, length };

  Reason reason = Reason::end;
  std::string stop_string;
  Usage usage;
};

// Text is whole UTF-8 and never empty. A call comes whole.
using ReplyEvent = std::variant<Heartbeat, ReasoningDelta, ContentDelta, ToolCall, ReplyEnd>;

}  // namespace ratoon
