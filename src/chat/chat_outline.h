#pragma once

#include <exception>
#include <memory>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/host.h"
#include "pretrained/pretrained.h"

namespace ratoon {

// All that generation needs of a checkpoint but its weights. It is immutable, so threads may share one.
class ChatOutline {
 public:
  explicit ChatOutline(Pretrained checkpoint);

  const Pretrained& checkpoint() const { return checkpoint_; }
  const DecodeDefaults& defaults() const { return defaults_; }
  bool has_chat_template() const { return chat_template_ != nullptr; }
  // Throws InputError if the checkpoint has none that can be read.
  const ChatTemplate& chat_template() const;
  const std::vector<Token>& end_tokens() const { return defaults_.end_tokens; }
  bool is_end(Token token) const;

  std::vector<Token> encode(std::string_view text) const;
  std::vector<Token> encode(const Conversation& conversation) const;

  Host load(const EngineOptions& engine) const;
  // Throws InputError if the options name an MTP head, but the engine has not loaded one.
  void check_draft_head(bool loaded) const;

 private:
  Pretrained checkpoint_;
  DecodeDefaults defaults_;
  // A base model has no template, which is an error only once there is a conversation to render.
  std::shared_ptr<const ChatTemplate> chat_template_;
  std::exception_ptr template_error_;
};

}  // namespace ratoon
