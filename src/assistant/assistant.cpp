#include "assistant/assistant.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "assistant/prompt_writer.h"
#include "assistant/streamed_reply.h"
#include "chat/chat_outline.h"
#include "core/error.h"
#include "engine/scheduler.h"
#include "grammar/grammars.h"
#include "text/reply_tags.h"
#include "text/token_memo.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

constexpr std::size_t kMemoBytes = 32 << 20;
constexpr std::size_t kWindowBytes = 64 << 10;

// Prompts within these are always rendered and encoded whole, so that an overflow has its exact count.
constexpr std::size_t kFewBytes = 2 << 20;
constexpr int kFewMessages = 10'000;
constexpr int kLeastTokensInMessage = 3;

// Counts a window at a time, until there are more than `enough`, and takes the rest to be like what it read.
int estimate_tokens(const Tokenizer& tokenizer, const Prompt& prompt, int enough) {
  const std::string& text = prompt.text;
  std::size_t done = 0;
  double count = 0;
  while (done < text.size() && count <= enough) {
    std::size_t end = std::min(done + kWindowBytes, text.size());
    while (is_continuation_byte(text[end])) ++end;
    count += static_cast<double>(tokenizer.encode(prompt.slice(done, end)).size());
    done = end;
  }
  const double whole = count * static_cast<double>(text.size()) / static_cast<double>(done);
  return static_cast<int>(std::min<double>(whole, std::numeric_limits<int>::max()));
}

// Forbids one token.
class TokenBan : public TokenFilter {
 public:
  explicit TokenBan(Token token) : token_(token) {}

  bool write_mask(std::span<std::uint32_t> mask) override {
    std::ranges::fill(mask, ~0U);
    mask[token_ / 32] &= ~(1U << token_ % 32);
    return true;
  }
  bool accept(Token token) override { return token != token_; }
  void rewind(int /*count*/) override {}

 private:
  Token token_;
};

struct EncodedPrompt {
  std::vector<Token> tokens;
  std::optional<ReplyFormat> format;  // nothing for a raw prompt
};

}  // namespace

struct Assistant::Parts {
  Parts(const ChatOutline& outline, Scheduler& scheduler, AssistantOptions options)
      : outline(outline), scheduler(scheduler), options(options) {
    if (outline.has_chat_template()) writer.emplace(outline.chat_template(), tokenizer);
  }

  EncodedPrompt encode(const ChatRequest& request) {
    if (!request.prompt) {
      outline.chat_template();  // throws if there is no writer
      const ChatPrompt chat = writer.value().write(request);
      return {encode(chat.prompt, request.cache_salt), chat.format};
    }
    if (const auto* text = std::get_if<std::string>(&*request.prompt)) {
      return {encode(Prompt{*text}, request.cache_salt)};
    }
    const auto& tokens = std::get<std::vector<Token>>(*request.prompt);
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      if (tokens[i] >= 0 && tokens[i] < vocab_size) continue;
      fail("prompt[{}]: must be a token id from 0 to {}, got {}", i, vocab_size - 1, tokens[i]);
    }
    return {tokens};
  }

  // Throws ContextOverflow for a text that is far too long, without encoding all of it.
  std::vector<Token> encode(const Prompt& prompt, const std::string& salt) {
    if (prompt.text.size() > std::max(kFewBytes, std::size_t{8} * max_context)) {
      const int estimate = estimate_tokens(tokenizer, prompt, 2 * max_context);
      if (estimate > 2 * max_context) throw ContextOverflow(estimate, max_context);
    }
    std::vector<Token> tokens = tokenizer.encode(prompt, memo, salt);
    check_vocabulary(tokens, vocab_size);
    return tokens;
  }

  std::unique_ptr<TokenFilter> filter(const ChatRequest& request, const ReplyFormat& format) {
    const bool must_call = request.tool_choice == ToolChoice::required;
    const bool no_calls = request.tool_choice == ToolChoice::none;
    const auto is_allowed = [&](const Tool& tool) { return may_call(request, tool); };
    if (request.response_schema || must_call ||
        (!no_calls && (request.strict_tools || !std::ranges::all_of(request.tools, is_allowed)))) {
      ReplyRules rules{format, request.response_schema, {}, must_call, request.parallel_calls};
      std::ranges::copy_if(request.tools, std::back_inserter(rules.tools), is_allowed);
      return grammars.filter(rules, request.cache_salt);
    }
    // The prompt still offers the tools, so the model must be kept from starting a call.
    const std::optional<Token> call = tokenizer.find(tags::kCall);
    if (!no_calls || request.tools.empty() || !call || *call >= vocab_size) return nullptr;
    return std::make_unique<TokenBan>(*call);
  }

  const ChatOutline& outline;
  Scheduler& scheduler;
  const AssistantOptions options;
  const Tokenizer& tokenizer = outline.checkpoint().tokenizer;
  const int vocab_size = outline.checkpoint().architecture->vocab_size();
  const int max_context = scheduler.max_context();
  std::optional<PromptWriter> writer;
  TokenMemo memo{kMemoBytes};
  Grammars grammars{tokenizer, vocab_size, outline.end_tokens()};
};

ContextOverflow::ContextOverflow(int prompt_tokens, int max_context)
    : InputError(fmt::format("a prompt of {} tokens leaves no room for a reply in the context of {}",
                             prompt_tokens, max_context)),
      prompt_tokens(prompt_tokens),
      max_context(max_context) {}

Assistant::Assistant(const ChatOutline& outline, Scheduler& scheduler, AssistantOptions options)
    : parts_(std::make_unique<Parts>(outline, scheduler, options)) {}

Assistant::~Assistant() = default;

int Assistant::count_tokens(const ChatRequest& request) {
  check_request(request);
  try {
    return static_cast<int>(parts_->encode(request).tokens.size());
  } catch (const ContextOverflow& overflow) {
    return overflow.prompt_tokens;
  }
}

std::unique_ptr<Reply> Assistant::reply(const ChatRequest& request, const std::stop_token& stop) {
  check_request(request);
  ReplyOrder order{.salt = request.cache_salt,
                   .options = {request.max_tokens, parts_->options.draft_tokens, request.sampling},
                   .top_logprobs = request.top_logprobs};
  check_decode_options(order.options);

  const int max_context = parts_->max_context;
  const auto messages = static_cast<int>(request.messages.size());
  if (messages > std::max(kFewMessages, max_context / kLeastTokensInMessage)) {
    throw ContextOverflow(messages * kLeastTokensInMessage, max_context);
  }
  auto [tokens, format] = parts_->encode(request);
  const auto length = static_cast<int>(tokens.size());
  if (length == 0) fail("the prompt must have at least one token, but is empty");
  if (length >= max_context) throw ContextOverflow(length, max_context);

  order.marks = format ? parts_->writer.value().marks(request, tokens) : Marks{.likely = {length - 1}};
  std::erase(order.marks.likely, 0);
  order.filter = parts_->filter(request, format.value_or(ReplyFormat{}));
  order.prompt = std::move(tokens);
  return std::make_unique<StreamedReply>(
      ReplyStream(parts_->scheduler, std::move(order), parts_->outline.defaults(), stop),
      Transcriber(request, format), parts_->outline, length, parts_->options.heartbeat);
}

}  // namespace ratoon
