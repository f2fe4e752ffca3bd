// Writes random replies within a grammar, and times it. A line of JSON answers each line of the input.
//   grammar_probe TOKENIZER_JSON
//   in:  {"schema" or "tools": {NAME: SCHEMA}, "xml", "thinking", "walks", "texts"}
//   out: {"error"} or {"replies", "accepted": [for each text], "compile_ms", "mask_us": [for each token]}
#include <ctime>
#include <iostream>
#include <random>

#include "core/error.h"
#include "grammar/grammars.h"
#include "text/reply_parser.h"

namespace {

using namespace ratoon;

constexpr int kMaxSteps = 2000;
// Chance alone would seldom end a value, or spell anything that misleads a parser.
constexpr std::string_view kTemptations[] = {"\"",
                                             "\"",
                                             "\"",
                                             "}",
                                             "]",
                                             ",",
                                             "\\",
                                             "\\u",
                                             "\\ud83d",
                                             "\n",
                                             "<",
                                             "@",
                                             ".",
                                             ":",
                                             "0",
                                             "null",
                                             "é",
                                             "🦊",
                                             "\n</parameter>\n",
                                             "\n</parameter>\n",
                                             "</parameter>",
                                             "</function>",
                                             "<parameter=a>",
                                             "</think>",
                                             "<think>",
                                             "<tool_call>",
                                             "\n</tool_call>"};

double cpu_microseconds() { return 1e6 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

struct Walker {
  // The tokens that the mask allows.
  std::vector<Token> allowed(TokenFilter& filter) {
    std::vector<std::uint32_t> mask((tokenizer.size() + 31) / 32);
    const double start = cpu_microseconds();
    filter.write_mask(mask);
    mask_us.push_back(cpu_microseconds() - start);
    std::vector<Token> tokens;
    for (Token token = 0; token < tokenizer.size(); ++token) {
      if ((mask[token / 32] >> token % 32 & 1) != 0) tokens.push_back(token);
    }
    return tokens;
  }

  // Nothing if the reply does not end.
  std::optional<std::string> walk(TokenFilter& filter) {
    std::vector<Token> reply, wanted;
    for (int step = 0; step < kMaxSteps; ++step) {
      const std::vector<Token> tokens = allowed(filter);
      if (tokens.empty()) fail<std::logic_error>("nothing can follow {}", tokenizer.decode(reply));
      // A draft that is taken back must change nothing.
      if (filter.accept(tokens[random() % tokens.size()])) filter.rewind(1);
      if (wanted.empty() && random() % 2 == 0)
        wanted = tokenizer.encode(kTemptations[random() % std::size(kTemptations)]);
      if (!wanted.empty() && !std::ranges::binary_search(tokens, wanted.front())) wanted.clear();
      const Token token = wanted.empty() ? tokens[random() % tokens.size()] : wanted.front();
      if (!wanted.empty()) wanted.erase(wanted.begin());
      if (!filter.accept(token)) fail<std::logic_error>("token {} was allowed, then refused", token);
      if (token == end) return tokenizer.decode(reply);
      reply.push_back(token);
    }
    return std::nullopt;
  }

  bool accepts(TokenFilter& filter, const std::string& text) {
    std::vector<Token> tokens = tokenizer.encode(text);
    tokens.push_back(end);
    return std::ranges::all_of(tokens, [&](Token token) {
      return std::ranges::binary_search(allowed(filter), token) && filter.accept(token);
    });
  }

  const Tokenizer& tokenizer;
  Token end;
  std::mt19937 random{};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<double> mask_us;
};

// What a client would receive.
Json parsed(const ReplyRules& rules, const std::string& text) {
  ReplyParser parser(rules.format, rules.tools);
  std::vector<ReplyPiece> pieces = parser.push(text);
  for (ReplyPiece& piece : parser.finish(false)) pieces.push_back(std::move(piece));
  std::string content;
  Json calls = Json::array();
  for (const ReplyPiece& piece : pieces) {
    if (piece.kind == ReplyPiece::Kind::content) content += piece.text;
    if (piece.kind == ReplyPiece::Kind::call) calls.push_back(Json::array({piece.text, piece.arguments}));
  }
  return {{"text", text}, {"content", content}, {"calls", calls}};
}

Json answer(Grammars& grammars, Walker walker, const Json& order) try {
  ReplyRules rules{.must_call = order.contains("tools")};
  if (order.value("xml", false)) rules.format.calls = ReplyFormat::Calls::xml;
  if (order.value("thinking", false)) rules.format.thinking = ReplyFormat::Thinking::open;
  if (order.contains("schema")) rules.schema = order["schema"];
  rules.format.verbatim_content = rules.schema.has_value();
  const Json tools = order.value("tools", Json::object());
  for (const auto& [name, schema] : tools.items()) rules.tools.push_back({name, "", schema});

  const double start = cpu_microseconds();
  grammars.filter(rules);
  Json result = {{"compile_ms", (cpu_microseconds() - start) / 1000}};
  result["replies"] = result["accepted"] = Json::array();
  for (int walk = 0; walk < order.value("walks", 0); ++walk) {
    if (const auto text = walker.walk(*grammars.filter(rules)))
      result["replies"].push_back(parsed(rules, *text));
  }
  for (const Json& text : order.value("texts", Json::array()))
    result["accepted"].push_back(walker.accepts(*grammars.filter(rules), text));
  result["mask_us"] = walker.mask_us;
  return result;
} catch (const InputError& error) {
  return {{"error", error.what()}};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) fail("usage: grammar_probe TOKENIZER_JSON");
  const Tokenizer tokenizer = Tokenizer::load(argv[1]);
  const Token end = tokenizer.find("<|im_end|>").value_or(0);
  Grammars grammars(tokenizer, tokenizer.size(), {end});
  for (std::string line; std::getline(std::cin, line);)
    std::cout << answer(grammars, {tokenizer, end}, Json::parse(line)).dump() << '\n' << std::flush;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
