#include "grammar/grammars.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <ctime>
#include <mutex>

#include "core/error.h"
#include "grammar/reply_grammar.h"

namespace ratoon {
namespace {

constexpr std::int64_t kCacheBytes = std::int64_t{128} << 20;
// Compiling stays on the request's thread, since the other cores may be running the model.
constexpr int kCompilerThreads = 1;
// Every other stream waits for a mask, so a reply that has become this slow is given up.
constexpr double kMaxMaskSeconds = 0.5;

// Processor time, which a busy machine does not stretch.
double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// XGrammar's negated classes take any first byte with any continuation bytes. What is not UTF-8 would reach
// the client as several replacement characters, and break a limit on the length.
bool is_never_in_utf8(unsigned char byte) { return byte == 0xC0 || byte == 0xC1 || byte > 0xF4; }

bool restricts_next_byte(unsigned char byte) {
  return byte == 0xE0 || byte == 0xED || byte == 0xF0 || byte == 0xF4;
}

bool may_follow(unsigned char first, unsigned char second) {
  const int split = first < 0xF0 ? 0xA0 : 0x90;
  return first == 0xE0 || first == 0xF0 ? second >= split : second < split;
}

// Each token's bytes. XGrammar never allows one that has none.
std::vector<std::string> writable_vocabulary(const Tokenizer& tokenizer, int vocab_size) {
  constexpr std::string_view kMarkup[] = {"<think>", "</think>", "<tool_call>", "</tool_call>"};
  std::vector<std::string> vocabulary(vocab_size);
  for (Token token = 0; token < vocab_size; ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (std::ranges::any_of(bytes, is_never_in_utf8)) continue;
    if (!tokenizer.is_special(token) || std::ranges::count(kMarkup, bytes) > 0) vocabulary[token] = bytes;
  }
  return vocabulary;
}

class GrammarFilter final : public TokenFilter {
 public:
  GrammarFilter(const xgrammar::CompiledGrammar& grammar, Tokenizer tokenizer, int vocab_size)
      : matcher_(grammar),
        tokenizer_(std::move(tokenizer)),
        words_(xgrammar::GetBitmaskSize(vocab_size)),
        vocab_size_(vocab_size) {}

  bool write_mask(std::span<std::uint32_t> mask) override {
    if (std::ssize(mask) < words_)
      fail<std::logic_error>("a mask needs {} words, got {}", words_, mask.size());
    std::ranges::fill(mask, 0);
    if (matcher_.IsTerminated()) {
      for (const Token end : matcher_.GetStopTokenIds()) mask[end / 32] |= 1U << (end % 32);
      return true;
    }
    DLTensor tensor{.data = mask.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &words_};
    const double start = thread_seconds();
    matcher_.FillNextTokenBitmask(&tensor);
    if (thread_seconds() - start > kMaxMaskSeconds)
      fail("the schema is too intricate to enforce: too many of its choices fit the reply so far");
    if (vocab_size_ % 32 != 0) mask[words_ - 1] &= (1U << (vocab_size_ % 32)) - 1;
    if (restricts_next_byte(last_bytes_.back())) {
      for (Token token = 0; token < vocab_size_; ++token) {
        if (breaks_character(token)) mask[token / 32] &= ~(1U << (token % 32));
      }
    }
    return true;
  }

  bool accept(Token token) override {
    if (token < 0 || token >= vocab_size_) return false;
    if (!matcher_.IsTerminated()) {
      if (breaks_character(token) || !matcher_.AcceptToken(token)) return false;
      const std::string_view bytes = tokenizer_.bytes(token);
      last_bytes_ += bytes.empty() ? '\0' : bytes.back();
      return true;
    }
    // Drafts may run on past the end, where only more end tokens fit.
    if (std::ranges::count(matcher_.GetStopTokenIds(), token) == 0) return false;
    ++extra_ends_;
    return true;
  }

  void rewind(int count) override {
    const int extra = std::min(count, extra_ends_);
    extra_ends_ -= extra;
    if (count > extra) matcher_.Rollback(count - extra);
    last_bytes_.resize(last_bytes_.size() - (count - extra));
  }

 private:
  bool breaks_character(Token token) const {
    const std::string_view bytes = tokenizer_.bytes(token);
    return restricts_next_byte(last_bytes_.back()) && !bytes.empty() &&
           !may_follow(last_bytes_.back(), bytes[0]);
  }

  xgrammar::GrammarMatcher matcher_;
  Tokenizer tokenizer_;
  std::string last_bytes_ = " ";  // of each accepted token, after one for the prompt
  std::int64_t words_;
  int vocab_size_;
  int extra_ends_ = 0;
};

}  // namespace

struct Grammars::Impl {
  Tokenizer tokenizer;
  int vocab_size;
  std::vector<Token> end_tokens;
  std::once_flag made;
  std::optional<xgrammar::GrammarCompiler> compiler;  // made on first use: it sorts the vocabulary
};

Grammars::Grammars(Tokenizer tokenizer, int vocab_size, std::vector<Token> end_tokens)
    : impl_(new Impl{std::move(tokenizer), vocab_size, std::move(end_tokens)}) {
  std::erase_if(impl_->end_tokens, [&](Token token) { return token < 0 || token >= vocab_size; });
}

Grammars::~Grammars() = default;

std::unique_ptr<TokenFilter> Grammars::filter(const ReplyRules& rules) {
  if (impl_->end_tokens.empty()) fail("a reply's form cannot be enforced, since the model has no end token");
  const std::string grammar = reply_grammar(rules);
  std::call_once(impl_->made, [&] {
    const xgrammar::TokenizerInfo vocabulary(writable_vocabulary(impl_->tokenizer, impl_->vocab_size),
                                             xgrammar::VocabType::RAW, impl_->vocab_size, impl_->end_tokens);
    impl_->compiler.emplace(vocabulary, kCompilerThreads, true, kCacheBytes);
  });
  return std::make_unique<GrammarFilter>(impl_->compiler->CompileGrammar(grammar), impl_->tokenizer,
                                         impl_->vocab_size);
}

}  // namespace ratoon
