#include "chat/chat_outline.h"

#include <algorithm>
#include <utility>

#include "chat/generation_config.h"
#include "core/error.h"
#include "models/architecture.h"
#include "text/chat_template.h"

namespace ratoon {

ChatOutline::ChatOutline(Pretrained checkpoint)
    : checkpoint_(std::move(checkpoint)), defaults_(read_decode_defaults(checkpoint_)) {
  const std::string& replacement = checkpoint_.options.chat_template;
  try {
    chat_template_ = std::make_shared<ChatTemplate>(ChatTemplate::load(checkpoint_.folder.path, replacement));
  } catch (const InputError&) {
    if (!replacement.empty()) throw;
    template_error_ = std::current_exception();
  }
}

const ChatTemplate& ChatOutline::chat_template() const {
  if (template_error_) std::rethrow_exception(template_error_);
  return *chat_template_;
}

bool ChatOutline::is_end(Token token) const {
  return std::ranges::find(defaults_.end_tokens, token) != defaults_.end_tokens.end();
}

std::vector<Token> ChatOutline::encode(std::string_view text) const {
  std::vector<Token> tokens = checkpoint_.tokenizer.encode(text);
  check_vocabulary(tokens, checkpoint_.architecture->vocab_size());
  return tokens;
}

std::vector<Token> ChatOutline::encode(const Conversation& conversation) const {
  std::vector<Token> tokens = checkpoint_.tokenizer.encode(conversation.render(chat_template()));
  if (tokens.empty()) fail("the chat template must write something, but gave an empty prompt");
  check_vocabulary(tokens, checkpoint_.architecture->vocab_size());
  return tokens;
}

Host ChatOutline::load(const EngineOptions& engine) const {
  Host host(*checkpoint_.architecture, *checkpoint_.open_weights(engine), engine, defaults_);
  check_draft_head(host.has_mtp());
  return host;
}

void ChatOutline::check_draft_head(bool loaded) const {
  if (loaded || checkpoint_.options.mtp.empty()) return;
  fail("{}: is not an MTP head that {} can use; leave out --mtp", checkpoint_.options.mtp, checkpoint_.name);
}

}  // namespace ratoon
