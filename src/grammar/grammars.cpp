#include "grammar/grammars.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <mutex>

#include "core/error.h"
#include "grammar/reply_grammar.h"

namespace ratoon {
namespace {

constexpr std::int64_t kCacheBytes = std::int64_t{128} << 20;
// Compiling stays on the request's thread, since the other cores may be running the model.
constexpr int kCompilerThreads = 1;

// Each token's bytes. XGrammar never allows one that has none.
std::vector<std::string> writable_vocabulary(const Tokenizer& tokenizer, int vocab_size) {
  constexpr std::string_view kMarkup[] = {"<think>", "</think>", "<tool_call>", "</tool_call>"};
  std::vector<std::string> vocabulary(vocab_size);
  for (Token token = 0; token < vocab_size; ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (!tokenizer.is_special(token) || std::ranges::count(kMarkup, bytes) > 0) vocabulary[token] = bytes;
  }
  return vocabulary;
}

class GrammarFilter final : public TokenFilter {
 public:
  GrammarFilter(const xgrammar::CompiledGrammar& grammar, int vocab_size)
      : matcher_(grammar), words_(xgrammar::GetBitmaskSize(vocab_size)), vocab_size_(vocab_size) {}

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
    matcher_.FillNextTokenBitmask(&tensor);
    if (vocab_size_ % 32 != 0) mask[words_ - 1] &= (1U << (vocab_size_ % 32)) - 1;
    return true;
  }

  bool accept(Token token) override {
    if (token < 0 || token >= vocab_size_) return false;
    if (!matcher_.IsTerminated()) return matcher_.AcceptToken(token);
    // Drafts may run on past the end, where only more end tokens fit.
    if (std::ranges::count(matcher_.GetStopTokenIds(), token) == 0) return false;
    ++extra_ends_;
    return true;
  }

  void rewind(int count) override {
    const int extra = std::min(count, extra_ends_);
    extra_ends_ -= extra;
    if (count > extra) matcher_.Rollback(count - extra);
  }

 private:
  xgrammar::GrammarMatcher matcher_;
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
  return std::make_unique<GrammarFilter>(impl_->compiler->CompileGrammar(grammar), impl_->vocab_size);
}

}  // namespace ratoon
