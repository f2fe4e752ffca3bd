#include "grammar/grammars.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "core/error.h"
#include "grammar/reply_grammar.h"
#include "text/reply_tags.h"

namespace ratoon {
namespace {

constexpr std::int64_t kCacheBytes = std::int64_t{128} << 20;
constexpr std::int64_t kSaltedCacheBytes = kCacheBytes / 4;
constexpr std::size_t kMaxSalts = 8;
// Compiling stays on the request's thread, since the other cores may be running the model.
constexpr int kCompilerThreads = 1;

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
  constexpr std::string_view kMarkup[] = {tags::kThink, tags::kThinkEnd, tags::kCall, tags::kCallEnd};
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
  GrammarFilter(const xgrammar::CompiledGrammar& grammar, Tokenizer tokenizer, int vocab_size,
                TimeAllowance::Clock clock)
      : matcher_(grammar),
        allowance_(vocab_size, clock),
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
    allowance_.earn();
    allowance_.spend([&] { matcher_.FillNextTokenBitmask(&tensor); });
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
      bool fits = !breaks_character(token);
      if (fits) allowance_.spend([&] { fits = matcher_.AcceptToken(token); });
      if (!fits) return false;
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
    if (count > extra) allowance_.spend([&] { matcher_.Rollback(count - extra); });
    last_bytes_.resize(last_bytes_.size() - (count - extra));
  }

 private:
  bool breaks_character(Token token) const {
    const std::string_view bytes = tokenizer_.bytes(token);
    return restricts_next_byte(last_bytes_.back()) && !bytes.empty() &&
           !may_follow(last_bytes_.back(), bytes[0]);
  }

  xgrammar::GrammarMatcher matcher_;
  TimeAllowance allowance_;
  Tokenizer tokenizer_;
  std::string last_bytes_ = " ";  // of each accepted token, after one for the prompt
  std::int64_t words_;
  int vocab_size_;
  int extra_ends_ = 0;
};

}  // namespace

struct Grammars::Impl {
  // A compiler also shares single rules between grammars, so a salt in the grammar's text would not do.
  struct Tenant {
    std::string salt;
    xgrammar::GrammarCompiler compiler;  // its copies share one cache
  };

  xgrammar::GrammarCompiler compiler_for(const std::string& salt) {
    const std::lock_guard lock(mutex);
    if (!vocabulary) {
      vocabulary.emplace(writable_vocabulary(tokenizer, vocab_size), xgrammar::VocabType::RAW, vocab_size,
                         end_tokens);
    }
    if (const auto known = std::ranges::find(tenants, salt, &Tenant::salt); known != tenants.end()) {
      tenants.splice(tenants.begin(), tenants, known);
    } else {
      if (tenants.size() == kMaxSalts) tenants.pop_back();
      tenants.push_front(
          {salt, {*vocabulary, kCompilerThreads, true, salt.empty() ? kCacheBytes : kSaltedCacheBytes}});
    }
    return tenants.front().compiler;
  }

  Tokenizer tokenizer;
  int vocab_size;
  std::vector<Token> end_tokens;
  TimeAllowance::Clock clock;

  std::mutex mutex;
  std::optional<xgrammar::TokenizerInfo> vocabulary;  // made on first use, since it is sorted
  std::list<Tenant> tenants;                          // the latest first
};

Grammars::Grammars(Tokenizer tokenizer, int vocab_size, std::vector<Token> end_tokens,
                   TimeAllowance::Clock clock)
    : impl_(new Impl{std::move(tokenizer), vocab_size, std::move(end_tokens), clock}) {
  std::erase_if(impl_->end_tokens, [&](Token token) { return token < 0 || token >= vocab_size; });
}

Grammars::~Grammars() = default;

std::unique_ptr<TokenFilter> Grammars::filter(const ReplyRules& rules, const std::string& salt) {
  if (impl_->end_tokens.empty()) fail("a reply's form cannot be enforced, since the model has no end token");
  const std::string grammar = reply_grammar(rules);
  return std::make_unique<GrammarFilter>(impl_->compiler_for(salt).CompileGrammar(grammar), impl_->tokenizer,
                                         impl_->vocab_size, impl_->clock);
}

std::int64_t Grammars::cached_bytes(const std::string& salt) const {
  const std::lock_guard lock(impl_->mutex);
  const auto tenant = std::ranges::find(impl_->tenants, salt, &Impl::Tenant::salt);
  return tenant == impl_->tenants.end() ? 0 : tenant->compiler.GetCacheSizeBytes();
}

}  // namespace ratoon
