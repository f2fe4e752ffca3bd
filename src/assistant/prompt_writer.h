#pragma once

#include <string>
#include <vector>

#include "assistant/request.h"
#include "assistant/template_traits.h"
#include "cache/marks.h"
#include "text/tokenizer.h"

namespace ratoon {

struct ChatPrompt {
  Prompt prompt;
  ReplyFormat format;  // of the reply to it
};

// Writes conversations with a chat template, first mending what the template would refuse or misread. It is
// immutable, so threads may share one.
class PromptWriter {
 public:
  PromptWriter(ChatTemplate chat_template, const Tokenizer& tokenizer);

  // Throws InputError.
  ChatPrompt write(const ChatRequest& request) const;
  // Where later prompts will part from `tokens`, which encode what was written for `request`.
  Marks marks(const ChatRequest& request, const std::vector<Token>& tokens) const;

 private:
  void check_tools(const ChatRequest& request) const;
  Json messages_of(const ChatRequest& request, std::vector<std::string>& late_systems) const;
  Prompt with_system_turns(const Prompt& prompt, const std::vector<std::string>& texts) const;
  ReplyFormat::Thinking thinking_after(const ChatRequest& request, const Prompt& prompt) const;

  ChatTemplate template_;
  TemplateTraits traits_;
  std::vector<Token> header_;  // of an assistant's turn
  std::string opener_;         // the special token that starts every turn, if there is one
  std::string placeholder_;    // random, so that no message can spell it
};

}  // namespace ratoon
