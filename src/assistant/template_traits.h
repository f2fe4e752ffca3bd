#pragma once

#include <optional>
#include <string>

#include "text/chat_template.h"
#include "text/reply_format.h"

namespace ratoon {

// What a chat template can do, found by rendering small conversations.
struct TemplateTraits {
  static TemplateTraits probe(const ChatTemplate& chat_template);

  bool takes_late_system = false;
  bool takes_repeated_roles = false;
  bool needs_user = false;
  bool shows_tools = false;
  bool shows_calls = false;
  std::optional<ReplyFormat::Calls> calls;  // nothing if its form is unknown
  bool thinks = false;
  // The first line of the turn to be generated, such as `<|im_start|>assistant`. It may be empty.
  std::string assistant_header;
};

}  // namespace ratoon
