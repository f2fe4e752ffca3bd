// The prefixes that a prepared query reports. Its prompts are tested through the command line.

#include "decide/prompter.h"

#include <gmock/gmock.h>

#include "support/temp_dir.h"

namespace ratoon {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

// A token for each ASCII character, and some that reach across a context's quotes.
std::string tokenizer_file() {
  Json vocabulary = {{"Ġ", 0}, {"Ċ", 1}};
  const auto add = [&](const std::string& token) { vocabulary.emplace(token, vocabulary.size()); };
  for (char c = '!'; c <= '~'; ++c) add({c});
  Json merges;
  for (const std::string pair : {"\"!", ">\"", "!\"", "\"<"}) {
    add(pair);
    merges.push_back(std::string{pair[0], ' ', pair[1]});
  }
  const Json file = {{"pre_tokenizer", {{"type", "ByteLevel"}, {"add_prefix_space", false}}},
                     {"model", {{"vocab", vocabulary}, {"merges", merges}}}};
  return file.dump();
}

TEST(Prompter, ReportsPrefixesThatOtherQueriesShare) {
  const test::TempDir folder;
  folder.write("chat_template.jinja",
               "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}{% endfor %}[you]");
  const Tokenizer tokenizer = Tokenizer::load(folder.write("tokenizer.json", tokenizer_file()));
  const Prompter prompter(tokenizer, ChatTemplate::load(folder.path()), tokenizer.size());
  const std::vector<Question> questions = {Question::noul("a", "Is it?"), Question::noul("b", "Is it not?"),
                                           Question::score("c", "!", {"Low", "High"})};

  for (const PromptFormat format : {PromptFormat::delimited, PromptFormat::readable, PromptFormat::json}) {
    for (const std::string context : {"Does it", "!loud!", ""}) {
      const PreparedQuery all = prompter.prepare({context, questions}, {.prompt_format = format}, 1000);
      const auto start = [&](int size) {
        return tokenizer.decode(std::span(all.tasks[0].prompt).first(size));
      };
      EXPECT_THAT(start(all.instruction_tokens), EndsWith("[user]\n"));
      EXPECT_THAT(start(all.first_part_tokens), HasSubstr('"' + context + '"'));
      EXPECT_THAT(start(all.first_part_tokens), EndsWith(":"));
      for (const Question& question : questions) {
        const PreparedQuery one = prompter.prepare({context, {question}}, {.prompt_format = format}, 1000);
        EXPECT_EQ(one.instruction_tokens, all.instruction_tokens);
        EXPECT_EQ(one.first_part_tokens, all.first_part_tokens);
      }
    }
  }
}

}  // namespace
}  // namespace ratoon
