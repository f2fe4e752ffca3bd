#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_outline.h"
#include "cli/command.h"

// What `generate`, `chat` and `serve` share: their flags, loading, and one streamed reply.
namespace ratoon {

struct ReplyArguments {
  std::string model;
  CheckpointOptions checkpoint;
  EngineOptions engine;
  DecodeOptions decode;
  std::optional<std::string> system;
  std::optional<bool> thinking;
};

Flag draft_tokens_flag(ReplyArguments& arguments);
Flag mtp_flag(ReplyArguments& arguments);
// `own` comes first in --help.
std::vector<FlagGroup> reply_flags(FlagGroup own, ReplyArguments& arguments);

// Checks the flags, and reads all of the checkpoint but its weights.
ChatOutline read_outline(const ReplyArguments& arguments);
// Loads the weights, and says so.
Host load_host(const ChatOutline& outline, const ReplyArguments& arguments);

// Holds the system message, if there is one.
Conversation new_conversation(const ReplyArguments& arguments);

// Throws InputError unless a token can follow the prompt. `advice` ends the message.
void check_room(std::span<const Token> prompt, int context, std::string_view advice);

struct TextReply {
  Generation generation;
  std::string text;  // without the end token
  double first_token_ms = 0;
  std::optional<double> tokens_per_second;  // once the prompt was read
};

// Gives `on_text` the whole characters that each token completes, which may be none. It returns whether to
// go on.
TextReply stream_reply(const ChatOutline& outline, Session& session, std::span<const Token> prompt,
                       const DecodeOptions& options, const std::function<bool(std::string_view)>& on_text);

// Such as "12 tokens, 85.3 tokens/s".
std::string describe(const TextReply& reply, const DecodeOptions& options);

}  // namespace ratoon
