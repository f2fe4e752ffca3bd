// The input is a tokenizer.json on one line, then a text to encode.

#include "text/tokenizer.h"

#include <array>

#include "fuzz/fuzz.h"

namespace ratoon::fuzz {

extern "C" int fuzz_tokenizer(const char* data, std::size_t size) {
  std::string_view text(data, size);
  const std::string_view file = take_line(text);
  may_refuse([&] {
    const Tokenizer tokenizer = Tokenizer::load(as_file(file));
    const std::vector<Token> tokens = tokenizer.encode(text);
    for (const Token token : tokens) check(token >= 0 && token < tokenizer.size(), "ids are in range");
    tokenizer.decode(tokens);
    tokenizer.encode_plain(text);
    tokenizer.find(text);

    std::array<Prompt, 2> prompts = {Prompt{std::string(text)}, Prompt{std::string(text)}};
    prompts[0].append_data(text);
    prompts[1].append_markup(text);
    check(tokenizer.encode_all(prompts) ==
              std::vector{tokenizer.encode(prompts[0]), tokenizer.encode(prompts[1])},
          "a shared beginning changes no id");
  });
  return 0;
}

}  // namespace ratoon::fuzz
