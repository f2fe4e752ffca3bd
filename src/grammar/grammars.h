#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "grammar/time_allowance.h"
#include "text/reply_format.h"
#include "text/token_filter.h"
#include "text/tokenizer.h"

namespace ratoon {

// What a reply must be, after any think block.
struct ReplyRules {
  ReplyFormat format;
  std::optional<Json> schema;  // of its content, which is otherwise free
  std::vector<Tool> tools;     // that it may call: instead of content with a schema, or after free content
  bool must_call = false;
  bool parallel_calls = true;
};

// Compiles rules for one vocabulary, and remembers recent ones. Threads may share it.
class Grammars {
 public:
  // `vocab_size` is the model's, which may exceed the tokenizer's.
  Grammars(Tokenizer tokenizer, int vocab_size, std::vector<Token> end_tokens,
           TimeAllowance::Clock clock = thread_seconds);
  ~Grammars();

  // Throws InputError for a schema that cannot be enforced, as the filter does if it takes too long. Nothing
  // that was compiled under one salt serves another.
  std::unique_ptr<TokenFilter> filter(const ReplyRules& rules, const std::string& salt = {});
  // Of the grammars that it remembers for a salt.
  std::int64_t cached_bytes(const std::string& salt) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ratoon
