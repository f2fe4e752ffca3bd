#pragma once

#include "models/groot_config.h"
#include "models/policy_input.h"
#include "text/tokenizer.h"

namespace ratoon {

// Writes the chat turn that holds GR00T's task and views, as each backbone's template does.
class TurnWriter {
 public:
  // Throws InputError unless the tokenizer is Qwen3's. To `simplify` a task is to keep only its words, in
  // lower case.
  TurnWriter(Tokenizer tokenizer, const GrootConfig& config, bool simplify);

  // Fills in the tokens, and where each of the input's places is among them. Throws InputError for a task
  // that is blank or too long.
  void write(const std::string& task, PolicyInput& input) const;

 private:
  Token special(std::string_view spelling) const;

  Tokenizer tokenizer_;
  bool is_n1_7_, simplify_;
  std::size_t max_tokens_;
  Token turn_start_, turn_end_, view_start_, view_end_;
};

}  // namespace ratoon
