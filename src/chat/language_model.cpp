#include "ratoon/language_model.h"

#include <utility>

#include "chat/chat_outline.h"
#include "chat/conversation.h"
#include "core/error.h"
#include "engine/engine.h"
#include "models/architecture.h"

namespace ratoon {

struct LanguageModel::Impl {
  ChatOutline outline;
  Host host;
};

LanguageModel LanguageModel::from_pretrained(const std::string& model, const EngineOptions& engine,
                                             const CheckpointOptions& checkpoint) {
  check_options(engine);
  ChatOutline outline(Pretrained::read(model, checkpoint));
  Host host = outline.load(engine);
  return LanguageModel(std::make_unique<Impl>(Impl{std::move(outline), std::move(host)}));
}

LanguageModel::LanguageModel(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
LanguageModel::LanguageModel(LanguageModel&&) noexcept = default;
LanguageModel& LanguageModel::operator=(LanguageModel&&) noexcept = default;
LanguageModel::~LanguageModel() = default;

Session LanguageModel::new_session() const { return impl_->host.new_session(); }

int LanguageModel::max_context() const { return impl_->host.max_context(); }

std::vector<Token> LanguageModel::end_tokens() const { return impl_->outline.end_tokens(); }

std::vector<Token> LanguageModel::encode(std::string_view text) const { return impl_->outline.encode(text); }

std::vector<Token> LanguageModel::encode_chat(std::string_view conversation) const {
  return impl_->outline.encode(Conversation::parse(conversation, "conversation"));
}

std::string LanguageModel::decode(std::span<const Token> tokens) const {
  const Pretrained& checkpoint = impl_->outline.checkpoint();
  const int size = checkpoint.architecture->vocab_size();
  for (const Token token : tokens) {
    if (token < 0 || token >= size) fail("token {} is outside the model's vocabulary of {}", token, size);
  }
  return checkpoint.tokenizer.decode(tokens);
}

}  // namespace ratoon
