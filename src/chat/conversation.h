#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "text/prompt.h"

namespace ratoon {

class ChatTemplate;

// Messages and tools, in the form that chat templates expect. It is immutable, and copies are cheap.
class Conversation {
 public:
  Conversation();

  // Reads an object with "messages", and optional "tools" and "enable_thinking". Other keys are ignored.
  static Conversation parse(std::string_view json, std::string_view source);

  Conversation with_message(std::string_view role, std::string_view content) const;
  // Nothing leaves the setting as it is.
  Conversation with_thinking(std::optional<bool> thinking) const;

  // The prompt for the assistant's next turn.
  Prompt render(const ChatTemplate& chat_template) const;

 private:
  struct Variables;
  explicit Conversation(Variables variables);

  std::shared_ptr<const Variables> variables_;
};

}  // namespace ratoon
