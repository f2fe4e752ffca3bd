// Answers one JSON request a line, with {"result": ...} or {"error": ...}:
//   {"tokenizer": FILE}                 loads a tokenizer, and gives its size
//   {"template": FOLDER, "file": FILE}  loads a chat template, and gives its eos_token; "file" is optional
//   {"encode": TEXT}, {"encode_plain": TEXT}, {"encode_all": [TEXT, ...]}, {"decode": [TOKEN, ...]}
//   {"render": VARIABLES}               gives the text, and its pieces that are data
//   {"encode_chat": VARIABLES}          renders, then encodes
//   {"pieces": FILE}                    loads a PieceTokenizer, and gives its size and BOS
//   {"encode_pieces": [BYTE, ...]}

#include <exception>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "ratoon/error.h"
#include "text/chat_template.h"
#include "text/piece_tokenizer.h"
#include "text/tokenizer.h"

namespace ratoon {
namespace {

class Probe {
 public:
  Json answer(const Json& request) {
    const std::string& verb = request.begin().key();
    const Json& subject = request.front();
    if (verb == "tokenizer") return tokenizer_.emplace(Tokenizer::load(subject.get<std::string>())).size();
    if (verb == "template") {
      return template_.emplace(ChatTemplate::load(subject.get<std::string>(), request.value("file", "")))
          .eos_token();
    }
    if (verb == "render") return describe(template_.value().render(subject));
    if (verb == "pieces") {
      const PieceTokenizer& pieces = pieces_.emplace(PieceTokenizer::load(subject.get<std::string>()));
      return {{"size", pieces.size()}, {"bos", pieces.bos()}};
    }
    if (verb == "encode_pieces") {
      const auto bytes = subject.get<std::vector<unsigned char>>();
      return pieces_.value().encode(std::string(bytes.begin(), bytes.end()));
    }

    const Tokenizer& tokenizer = tokenizer_.value();
    if (verb == "encode") return tokenizer.encode(subject.get<std::string>());
    if (verb == "encode_plain") return tokenizer.encode_plain(subject.get<std::string>());
    if (verb == "encode_chat") return tokenizer.encode(template_.value().render(subject));
    if (verb == "decode") return tokenizer.decode(subject.get<std::vector<Token>>());
    std::vector<Prompt> prompts;
    for (const Json& text : request.at("encode_all")) prompts.push_back({text.get<std::string>()});
    return tokenizer.encode_all(prompts);
  }

 private:
  static Json describe(const Prompt& prompt) {
    Json data = Json::array();
    for (const auto& [begin, end] : prompt.data) data.push_back(prompt.text.substr(begin, end - begin));
    return {{"text", prompt.text}, {"data", data}};
  }

  std::optional<Tokenizer> tokenizer_;
  std::optional<PieceTokenizer> pieces_;
  std::optional<ChatTemplate> template_;
};

}  // namespace
}  // namespace ratoon

int main() try {
  ratoon::Probe probe;
  for (std::string line; std::getline(std::cin, line);) {
    ratoon::Json reply;
    try {
      reply["result"] = probe.answer(ratoon::parse_json(line, "the request"));
    } catch (const ratoon::InputError& error) {
      reply["error"] = error.what();
    }
    std::cout << reply << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
