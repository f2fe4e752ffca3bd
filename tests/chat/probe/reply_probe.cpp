// reply_probe MODEL DEVICE [exact-draft-head], with lines of "MAX_TOKENS CONVERSATION" on standard input.
// Prints a line of JSON for each, through the public API: the prompt, the first logits, and the greedy reply
// for each number of drafts.

#include <fmt/format.h>

#include <iostream>
#include <string>
#include <vector>

#include "ratoon/language_model.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  const auto model = ratoon::LanguageModel::from_pretrained(
      arguments.at(1), {.device = arguments.at(2), .max_context = 2048, .exact_draft_head = argc > 3});
  int max_tokens = 0;
  for (std::string conversation; std::getline(std::cin >> max_tokens, conversation);) {
    ratoon::Session session = model.new_session();
    session.prefill_empty(model.encode_chat(conversation));
    std::vector<std::string> replies;
    for (int drafts = 0; drafts <= 8; ++drafts) {
      ratoon::Session fork = session.fork();
      const ratoon::Generation reply = fork.decode_spec_stream(
          {.max_tokens = max_tokens, .draft_tokens = drafts, .sampling = {.temperature = 0}},
          fork.boundary());
      replies.push_back(fmt::format(R"({{"output_ids": [{}], "verify_steps": {}}})",
                                    fmt::join(reply.tokens, ","), reply.verify_steps));
    }
    std::cout << fmt::format(R"({{"prompt_ids": [{}], "logits": [{}], "replies": [{}]}})",
                             fmt::join(session.tokens(), ","), fmt::join(session.logits(), ","),
                             fmt::join(replies, ","))
              << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
