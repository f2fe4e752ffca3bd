// Reads a prompt once, and samples two replies from it: two_endings_example MODEL

#include <iostream>

#include "ratoon/language_model.h"

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: two_endings_example MODEL\n";
    return 2;
  }
  const auto model = ratoon::LanguageModel::from_pretrained(argv[1]);
  ratoon::Session story = model.new_session();
  story.prefill_empty(model.encode_chat(R"({
    "messages": [{"role": "user", "content": "Tell me a story about a fox."}],
    "enable_thinking": false})"));

  for (const int seed : {1, 2}) {
    ratoon::Session ending = story.fork();
    const ratoon::DecodeOptions options{.max_tokens = 40, .sampling = {.temperature = 0.8, .seed = seed}};
    ratoon::Generation reply = ending.decode_spec_stream(options, ending.boundary());
    if (reply.finish_reason == ratoon::FinishReason::stop) reply.tokens.pop_back();
    std::cout << seed << ": " << model.decode(reply.tokens) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
