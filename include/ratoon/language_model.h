#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ratoon/error.h"
#include "ratoon/options.h"
#include "ratoon/session.h"
#include "ratoon/token.h"

namespace ratoon {

/// A model that generates text, with its tokenizer and chat template. Threads may share one.
///
///     auto model = LanguageModel::from_pretrained("Qwen/Qwen2.5-1.5B-Instruct");
///     auto prompt = model.encode_chat(R"({"messages": [{"role": "user", "content": "Hello"}]})");
///     auto reply = model.new_session().generate(prompt);
///     if (reply.finish_reason == FinishReason::stop) reply.tokens.pop_back();
///     std::cout << model.decode(reply.tokens);
class LanguageModel {
 public:
  /// Loads a checkpoint folder, or a Hugging Face id through the hub cache.
  static LanguageModel from_pretrained(const std::string& model, const EngineOptions& engine = {},
                                       const CheckpointOptions& checkpoint = {});

  LanguageModel(LanguageModel&&) noexcept;
  LanguageModel& operator=(LanguageModel&&) noexcept;
  ~LanguageModel();

  /// An empty session, which may outlive this object.
  Session new_session() const;

  /// The most tokens that a session can hold.
  int max_context() const;

  /// The tokens that end a reply, unless DecodeOptions names others.
  std::vector<Token> end_tokens() const;

  /// The text's tokens, and no others. A special token that it spells becomes that token.
  std::vector<Token> encode(std::string_view text) const;

  /// The prompt for the assistant's next turn. `conversation` is a JSON object with "messages", and optional
  /// "tools" and "enable_thinking". A special token that its strings spell stays text.
  std::vector<Token> encode_chat(std::string_view conversation) const;

  /// Special tokens are spelled out, and bytes that form no character become U+FFFD. An id outside the
  /// model's vocabulary is an InputError, and one that only pads it gives nothing.
  std::string decode(std::span<const Token> tokens) const;

 private:
  struct Impl;
  explicit LanguageModel(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace ratoon
