// The input is a reply. Its first byte chooses the format, and its second where the reply is cut.

#include <random>

#include "fuzz/fuzz.h"
#include "text/reply_parser.h"
#include "text/unicode.h"

namespace ratoon::fuzz {
namespace {

std::vector<Tool> some_tools() {
  static const Json schema = parse_json(R"({"type": "object", "$defs": {"d": {"type": ["number", "null"]}},
      "properties": {"s": {"type": "string"}, "n": {"type": "integer"}, "b": {"type": "boolean"},
                     "a": {"type": "array"}, "r": {"$ref": "#/$defs/d"}, "e": {"enum": ["1", 2]},
                     "u": {"anyOf": [{"type": "string"}, {"type": "object"}]}}})",
                                        "schema");
  return {{"f", "", schema}, {"g", "", nullptr}};
}

// Pushes as many characters at a time as `next_count` says, and joins neighbouring pieces of text.
std::vector<ReplyPiece> read_reply(std::string_view text, unsigned format, const auto& next_count) {
  ReplyParser parser(
      {static_cast<ReplyFormat::Calls>(format % 2), static_cast<ReplyFormat::Thinking>(format % 3)},
      format % 7 == 0 ? std::vector<Tool>() : some_tools());
  std::vector<ReplyPiece> joined;
  const auto add = [&](const std::vector<ReplyPiece>& pieces) {
    for (const ReplyPiece& piece : pieces) {
      check(repair_utf8(piece.text) == piece.text, "a piece holds whole characters");
      const bool is_call = piece.kind == ReplyPiece::Kind::call;
      check(!is_call || piece.arguments.dump().starts_with('{'), "a call's arguments are a JSON object");
      if (!is_call && !joined.empty() && joined.back().kind == piece.kind) {
        joined.back().text += piece.text;
      } else {
        joined.push_back(piece);
      }
    }
  };
  while (!text.empty()) {
    std::size_t size = 0;
    for (std::size_t count = next_count(); count > 0 && size < text.size(); --count)
      size += character_at(text, size).size;
    add(parser.push(text.substr(0, size)));
    text.remove_prefix(size);
  }
  add(parser.finish(format % 5 == 0));
  return joined;
}

}  // namespace

// Every text is some model's reply, so none may be refused.
extern "C" int fuzz_reply(const char* data, std::size_t size) {
  if (size < 2) return 0;
  const auto format = static_cast<unsigned char>(data[0]);
  std::minstd_rand random(static_cast<unsigned char>(data[1]));
  const std::string text = repair_utf8({data + 2, size - 2});
  const std::vector<ReplyPiece> whole = read_reply(text, format, [&] { return size; });
  check(read_reply(text, format, [] { return 1; }) == whole, "a cut after each character changes nothing");
  check(read_reply(text, format, [&] { return random() % 16; }) == whole, "random cuts change nothing");
  return 0;
}

}  // namespace ratoon::fuzz
