#include "cli/reply.h"

#include <limits>
#include <utility>

#include "cli/announce.h"
#include "cli/flags.h"
#include "cli/policy_flags.h"
#include "core/error.h"
#include "core/files.h"
#include "core/stopwatch.h"
#include "models/architecture.h"
#include "text/text_stream.h"

namespace ratoon {
namespace {

constexpr int kAny = std::numeric_limits<int>::max();

FlagGroup sampling_flags(Sampling& sampling) {
  return {
      "Sampling (the defaults are the model's)",
      {
          range_flag("--temperature", sampling.temperature, 0.0, 100.0, "0 takes the most probable token"),
          range_flag("--top-k", sampling.top_k, 0, kAny, "Draw from the N most probable; 0 is all"),
          range_flag("--top-p", sampling.top_p, 0.0, 1.0, "Draw from the fewest that have this probability"),
          range_flag("--min-p", sampling.min_p, 0.0, 1.0,
                     "Drop tokens under this share of the most probable"),
          range_flag("--repetition-penalty", sampling.repetition_penalty, 0.01, 100.0,
                     "Over 1 discourages every token so far"),
          range_flag("--presence-penalty", sampling.presence_penalty, -100.0, 100.0,
                     "Taken once from a token that the reply has used"),
          range_flag("--frequency-penalty", sampling.frequency_penalty, -100.0, 100.0, "Taken for each use"),
          range_flag<std::uint64_t>("--seed", sampling.seed, 0, std::numeric_limits<std::uint64_t>::max(),
                                    "Makes the draws repeatable [random]"),
      }};
}

FlagGroup length_and_draft_flags(ReplyArguments& arguments) {
  return {
      "Reply",
      {
          text_flag("--system", arguments.system, "A system message"),
          sign_flag("--thinking", arguments.thinking, "Let the model reason first [the template's default]"),
          range_flag("--max-tokens", arguments.decode.max_tokens, 1, kAny,
                     "Of a reply [until the context is full]"),
          draft_tokens_flag(arguments),
          mtp_flag(arguments),
      }};
}

}  // namespace

Flag draft_tokens_flag(ReplyArguments& arguments) {
  return range_flag("--draft-tokens", arguments.decode.draft_tokens, 0, 8,
                    "Tokens to guess ahead, up to 8; 0 is off [adaptive]");
}

Flag mtp_flag(ReplyArguments& arguments) {
  return name_flag("--mtp", "PATH", arguments.checkpoint.mtp,
                   "A safetensors file or folder with an MTP head");
}

std::vector<FlagGroup> reply_flags(FlagGroup own, ReplyArguments& arguments) {
  arguments.model = kDefaultModel;
  std::vector<FlagGroup> groups = {
      std::move(own), length_and_draft_flags(arguments), sampling_flags(arguments.decode.sampling),
      checkpoint_flags(arguments.model, arguments.checkpoint), engine_flags(arguments.engine)};
  std::erase_if(groups, [](const FlagGroup& group) { return group.flags.empty(); });
  return groups;
}

ChatOutline read_outline(const ReplyArguments& arguments) {
  check_decode_options(arguments.decode);
  check_device_flag(arguments.engine);
  ChatOutline outline(read_language_model<Pretrained>(arguments.model, arguments.checkpoint));
  check_context_flag(arguments.engine, outline.checkpoint().architecture->max_positions());
  return outline;
}

Host load_host(const ChatOutline& outline, const ReplyArguments& arguments) {
  Host host = outline.load(arguments.engine);
  announce(arguments.model, arguments.engine, host.status());
  return host;
}

Conversation new_conversation(const ReplyArguments& arguments) {
  const Conversation empty = Conversation().with_thinking(arguments.thinking);
  if (arguments.system) require_utf8(*arguments.system, "--system");
  return arguments.system ? empty.with_message("system", *arguments.system) : empty;
}

void check_room(std::span<const Token> prompt, int context, std::string_view advice) {
  if (std::cmp_less(prompt.size(), context)) return;
  fail("the prompt has {} tokens, which leaves no room for a reply in a context of {} (--max-context); {}",
       prompt.size(), context, advice);
}

TextReply stream_reply(const ChatOutline& outline, Session& session, std::span<const Token> prompt,
                       const DecodeOptions& options, const std::function<bool(std::string_view)>& on_text) {
  TextReply reply;
  TextStream stream;
  const auto emit = [&](const std::string& text) {
    reply.text += text;
    return on_text(text);
  };
  const Stopwatch watch;
  reply.generation = session.generate(prompt, {.max_tokens = 0, .on_progress = options.on_progress});
  if (reply.generation.finish_reason == FinishReason::cancelled) return reply;
  const int read_tokens = reply.generation.read_tokens;

  // From before the first pass, since one pass may yield several tokens at once.
  const Stopwatch decoding;
  int count = 0;
  reply.generation =
      session.decode_spec_stream(options, session.boundary(), [&](const YieldedToken& yielded) {
        const Token token = yielded.token;
        if (count++ == 0) reply.first_token_ms = watch.elapsed_ms();
        return outline.is_end(token) || emit(stream.push(outline.checkpoint().tokenizer.bytes(token)));
      });
  reply.generation.read_tokens = read_tokens;
  reply.tokens_per_second = 1000 * count / decoding.elapsed_ms();
  emit(stream.finish());
  return reply;
}

std::string describe(const TextReply& reply, const DecodeOptions& options) {
  const Generation& generation = reply.generation;
  const int count = static_cast<int>(generation.tokens.size());
  std::string text = fmt::format("{} token{}", count, count == 1 ? "" : "s");
  if (reply.tokens_per_second) text += fmt::format(", {:.1f} tokens/s", *reply.tokens_per_second);
  if (generation.finish_reason == FinishReason::cancelled) text += ", interrupted";
  if (generation.finish_reason == FinishReason::length) {
    text += count == options.max_tokens ? ", stopped by --max-tokens" : ", stopped by a full context";
  }
  return text;
}

}  // namespace ratoon
