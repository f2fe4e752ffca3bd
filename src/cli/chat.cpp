#include "cli/chat.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <memory>

#include "cli/input.h"
#include "cli/output.h"
#include "cli/reply.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/files.h"
#include "core/stopwatch.h"
#include "text/blank.h"

namespace ratoon {
namespace {

constexpr std::string_view kAdvice = "shorten the message, or start again with /clear";
constexpr std::string_view kHelp =
    "/clear         Start a new conversation\n"
    "/quit, /exit   Leave, as Ctrl-D does\n"
    "Ctrl-C         Stop a reply, or drop the message in hand\n"
    "\\ and Enter    Continue the message on the next line\n";

std::atomic<bool> interrupted = false;

// A second Ctrl-C before the first has been heeded ends the program, so that there is always a way out.
void on_interrupt(int signal) {
  if (interrupted.exchange(true)) obey_signal(signal);
}

int shared_length(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

// How much of the prompt the next turn's will start with. Templates drop the reasoning of earlier turns,
// and with it the end of the prompt that opened it. One token less allows for a reply that merges with it.
int lasting_length(const ChatOutline& outline, const Conversation& conversation,
                   std::span<const Token> prompt) {
  const Conversation next = conversation.with_message("assistant", "?").with_message("user", "?");
  return std::max(shared_length(prompt, outline.encode(next)) - 1, 0);
}

// Reasoning that was cut off is closed, or the template would keep it as the answer.
std::string as_message(const ChatOutline& outline, std::span<const Token> prompt, const std::string& reply) {
  const std::string ending =
      outline.checkpoint().tokenizer.decode(prompt.last(std::min<std::size_t>(prompt.size(), 4)));
  const bool reasoned = ending.ends_with("<think>\n") || reply.starts_with("<think>");
  return reasoned && reply.find("</think>") == std::string::npos ? reply + "\n</think>\n\n" : reply;
}

// Returns the conversation with the reply, or with as much as there was before Ctrl-C. Returns nothing if
// Ctrl-C came before any of it, or the next turn would have to read the rest of this message.
std::optional<Conversation> take_turn(const ChatOutline& outline, const Host& host, Session& session,
                                      const Conversation& conversation, DecodeOptions options) {
  const Stopwatch watch;
  const std::vector<Token> prompt = outline.encode(conversation);
  check_room(prompt, host.max_context(), kAdvice);
  options.on_progress = [](const Progress& /*progress*/) { return !interrupted; };

  // A call ends with a snapshot, and this one is where the next turn will cut the session back to.
  const int lasting = lasting_length(outline, conversation, prompt);
  int read = 0;
  if (shared_length(prompt, session.tokens()) < lasting) {
    read =
        session
            .generate(std::span(prompt).first(lasting), {.max_tokens = 0, .on_progress = options.on_progress})
            .read_tokens;
  }
  const double prefill_ms = watch.elapsed_ms();

  const TextReply reply = stream_reply(outline, session, prompt, options, [](std::string_view text) {
    print(text);
    return !interrupted;
  });
  interrupted = false;
  if (reply.generation.tokens.empty()) {
    note("[interrupted; the message was dropped]\n");
    return std::nullopt;
  }
  print("\n");
  note(fmt::format("[{}; read {} of {} prompt tokens in {:.0f} ms]\n", describe(reply, options),
                   read + reply.generation.read_tokens, prompt.size(), prefill_ms + reply.first_token_ms));
  return conversation.with_message("assistant", as_message(outline, prompt, reply.text));
}

// A line, and the next for as long as one ends with a backslash. Empty after Ctrl-C.
std::optional<std::string> read_message(LineReader& input) {
  const bool terminal = input.is_terminal();
  if (terminal) note("\n");
  std::optional<Line> line = input.read(terminal ? "> " : "");
  if (!line) return std::nullopt;
  std::string message = line->text;
  while (!line->dropped && message.ends_with('\\')) {
    line = input.read(terminal ? "  " : "");
    if (!line) return message;
    message.back() = '\n';
    message += line->text;
  }
  return line->dropped ? "" : message;
}

void chat(const ReplyArguments& arguments) {
  LineReader input(kHelp);
  const Conversation opening = new_conversation(arguments);
  const ChatOutline outline = read_outline(arguments);
  // If the shortest conversation is refused, so is every other.
  check_room(outline.encode(opening.with_message("user", "?")),
             outline.checkpoint().context_bound(arguments.engine), "input is never cut");

  const Host host = load_host(outline, arguments);
  Session session = host.new_session();
  Conversation conversation = opening;
  std::signal(SIGINT, on_interrupt);
  if (input.is_terminal())
    note("Ctrl-C stops a reply, /help lists the commands, and /quit or Ctrl-D leaves.\n");

  while (const std::optional<std::string> message = read_message(input)) {
    // At a terminal's prompt Ctrl-C is a key, so a signal is meant for this message.
    if (!input.is_terminal()) interrupted = false;
    if (is_blank(*message)) continue;
    if (is_command(*message, "/clear")) {
      conversation = opening;
      continue;
    }
    try {
      const Conversation asked = conversation.with_message("user", decode_text(*message, "the message"));
      conversation = take_turn(outline, host, session, asked, arguments.decode).value_or(conversation);
    } catch (const InputError& error) {
      interrupted = false;
      report(error.what());
    }
  }
}

}  // namespace

Command chat_command() {
  const auto arguments = std::make_shared<ReplyArguments>();
  return {
      .name = "chat",
      .summary = "Talk with a model",
      .example = R"(ratoon chat --system "Answer briefly.")",
      .groups = reply_flags({}, *arguments),
      .run = [arguments] { chat(*arguments); },
  };
}

}  // namespace ratoon
