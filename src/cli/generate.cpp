#include "cli/generate.h"

#include <memory>

#include "cli/flags.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/reply.h"
#include "core/error.h"
#include "core/files.h"
#include "core/json.h"
#include "text/blank.h"

namespace ratoon {
namespace {

struct GenerateArguments : ReplyArguments {
  std::optional<std::string> prompt;
  std::string messages;
  bool raw = false;
  bool json = false;
};

// Nothing with --raw.
std::optional<Conversation> read_conversation(const GenerateArguments& arguments) {
  if (!arguments.messages.empty()) {
    return Conversation::parse(read_input(arguments.messages), input_name(arguments.messages))
        .with_thinking(arguments.thinking);
  }
  if (!arguments.prompt) fail("nothing to reply to: give --prompt or --messages");
  const std::string& prompt = *arguments.prompt;
  require_utf8(prompt, "--prompt");
  if (arguments.raw ? prompt.empty() : is_blank(prompt)) fail("--prompt: must not be blank");
  if (arguments.raw) return std::nullopt;
  return new_conversation(arguments).with_message("user", prompt);
}

std::string result_json(const TextReply& reply, const std::vector<Token>& prompt, const Host& host) {
  const Generation& generation = reply.generation;
  const Json result = {
      {"text", reply.text},
      {"prompt_ids", prompt},
      {"output_ids", generation.tokens},
      {"finish_reason", generation.finish_reason == FinishReason::stop ? "stop" : "length"},
      {"verify_steps", generation.verify_steps},
      {"drafter", host.has_mtp() ? "mtp" : "ngram"},
      {"drafted_tokens", generation.drafted_tokens},
      {"accepted_tokens", generation.accepted_tokens},
      {"first_token_ms", reply.first_token_ms},
      {"tokens_per_second", reply.tokens_per_second.value_or(0)},
  };
  return result.dump();
}

// The weights come last, so that bad input is refused without the wait for them.
void generate(const GenerateArguments& arguments) {
  constexpr std::string_view kAdvice = "input is never cut";
  const std::optional<Conversation> conversation = read_conversation(arguments);
  const ChatOutline outline = read_outline(arguments);
  const std::vector<Token> prompt =
      conversation ? outline.encode(*conversation) : outline.encode(*arguments.prompt);
  check_room(prompt, outline.checkpoint().context_bound(arguments.engine), kAdvice);

  const Host host = load_host(outline, arguments);
  check_room(prompt, host.max_context(), kAdvice);
  Session session = host.new_session();
  const TextReply reply =
      stream_reply(outline, session, prompt, arguments.decode, [&](std::string_view text) {
        if (!arguments.json) print(text);
        return true;
      });
  print(arguments.json ? result_json(reply, prompt, host) + "\n" : "\n");
  if (!arguments.json) note(fmt::format("[{}]\n", describe(reply, arguments.decode)));
}

}  // namespace

Command generate_command() {
  const auto arguments = std::make_shared<GenerateArguments>();
  const FlagGroup own = {
      "Input and output",
      {
          text_flag("--prompt", arguments->prompt, "One message from the user"),
          plain_flag("--raw", arguments->raw, "Continue the prompt as it is, without the chat template"),
          name_flag("--messages", "FILE", arguments->messages, "A conversation as JSON; - is standard input"),
          plain_flag("--json", arguments->json, "Print the reply and its token ids as JSON, at the end"),
          sign_flag("--warmup", arguments->engine.warm_up, "Load kernels and graphs first"),
      }};
  return {
      .name = "generate",
      .summary = "Write one reply to a prompt or a conversation",
      .example = R"(ratoon generate --prompt "Name three rivers." --max-tokens 60)",
      .groups = reply_flags(own, *arguments),
      .exclusive = {{"--prompt", "--messages"},
                    {"--raw", "--messages", "--system"},
                    {"--raw", "--thinking"},
                    {"--raw", "--chat-template"}},
      .run = [arguments] { generate(*arguments); },
  };
}

}  // namespace ratoon
