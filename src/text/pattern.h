#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "text/prompt.h"

struct pcre2_real_code_8;

namespace ratoon {

// A regular expression from tokenizer.json. Those are written for Oniguruma, so syntax that PCRE2 reads
// differently is refused. So are patterns that look behind or match nothing: what is found from some
// offset on therefore never depends on the text before it.
class Pattern {
 public:
  struct Match : ByteRange {
    bool found = false;
  };

  explicit Pattern(std::string_view expression);
  static Pattern literal(std::string_view text);

  // The first match at or after `offset`. If the text is `unfinished`, the search stops where the outcome
  // would depend on what follows. Without a match, `begin` is where the search stopped.
  Match find(std::string_view text, std::size_t offset, bool unfinished) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

// The text that a Pattern has to search in place of `text`. Offsets are the same in both.
std::string with_stand_ins(std::string_view text);

}  // namespace ratoon
