#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "text/reply_format.h"
#include "text/token_filter.h"
#include "text/tokenizer.h"

namespace ratoon {

// What a reply must be, after any think block.
struct ReplyRules {
  ReplyFormat format;
  std::optional<Json> schema;  // of its content
  std::vector<Tool> tools;     // that it may call instead of giving content
  bool must_call = false;
  bool parallel_calls = true;
};

// Compiles rules for one vocabulary, and remembers recent ones. Threads may share it.
class Grammars {
 public:
  // `vocab_size` is the model's, which may exceed the tokenizer's.
  Grammars(Tokenizer tokenizer, int vocab_size, std::vector<Token> end_tokens);
  ~Grammars();

  // The rules have a schema, or `must_call`. Throws InputError for a schema that cannot be enforced.
  std::unique_ptr<TokenFilter> filter(const ReplyRules& rules);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ratoon
