#include "text/tokenizer_file.h"

#include <array>
#include <bitset>
#include <string>
#include <unordered_set>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "text/normalizer.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Digits alone follows Unicode 17, which added these.
constexpr std::string_view kDigitPattern = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

// Any sequence of normal forms equals a single one.
std::function<Prompt(const Prompt&)> read_normalizer(const FilePart& field) {
  const std::vector<FilePart> steps = steps_of(field, "normalizers");
  if (steps.empty()) return {};
  NormalForm form;
  for (const FilePart& step : steps) {
    const std::string& type = step["type"].text();
    step["type"].require(type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD",
                         "NFC, NFD, NFKC, NFKD or Sequence");
    form.composed = type.ends_with('C');
    form.compatible |= type.starts_with("NFK");
  }
  return [normalizer = Normalizer(form)](const Prompt& prompt) { return normalizer.apply(prompt); };
}

Pattern read_pattern(const FilePart& field) {
  const bool is_literal = static_cast<bool>(field["String"]);
  const std::string& text = field[is_literal ? "String" : "Regex"].text();
  try {
    return is_literal ? Pattern::literal(text) : Pattern(text);
  } catch (const InputError& error) {
    fail("{}: {}", field.name, error.what());
  }
}

PreTokenizer::Step read_split(const FilePart& split) {
  const std::string& behavior = split["behavior"].text();
  const bool only_matches = behavior == "Removed" && split["invert"].flag();
  split["behavior"].require(behavior == "Isolated" || only_matches, "Isolated, or Removed with invert");
  return {read_pattern(split["pattern"]), !only_matches};
}

PreTokenizer read_pre_tokenizer(const FilePart& field) {
  PreTokenizer pre_tokenizer;
  bool has_bytes = false;
  for (const FilePart& step : steps_of(field, "pretokenizers")) {
    const std::string& type = step["type"].text();
    if (has_bytes) fail("{} is {}, but ByteLevel must come last", step.name, type);
    if (type == "Split") {
      pre_tokenizer.add(read_split(step));
    } else if (type == "Digits") {
      pre_tokenizer.add(
          {Pattern(std::string(kDigitPattern) + (step["individual_digits"].flag() ? "" : "+"))});
    } else {
      step["type"].require(type == "ByteLevel", "Split, Digits, ByteLevel or Sequence");
      pre_tokenizer.add(
          {step["use_regex"].flag(true) ? std::optional(Pattern(kByteLevelPattern)) : std::nullopt, true,
           step["add_prefix_space"].flag()});
      has_bytes = true;
    }
  }
  if (!has_bytes) fail("pre_tokenizer must end in ByteLevel, unless model.byte_fallback is true");
  return pre_tokenizer;
}

// The file spells a printable Latin-1 byte as itself, and the others, in order, from U+0100 on. A spelling
// outside that alphabet has no bytes: no text can reach it, unless it is an added token too.
std::string bytes_of(std::string_view spelling) {
  static constexpr auto kBytes = [] {
    std::array<int, 256 + 68> bytes{};
    bytes.fill(-1);
    for (int byte = 0, moved = 256; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      bytes[printable ? byte : moved++] = byte;
    }
    return bytes;
  }();
  std::string bytes;
  for (std::size_t offset = 0; offset < spelling.size();) {
    const auto [code, size] = character_at(spelling, offset);
    if (code >= kBytes.size() || kBytes[code] < 0) return {};
    bytes += static_cast<char>(kBytes[code]);
    offset += size;
  }
  return bytes;
}

Bpe read_model(const FilePart& model) {
  Vocabulary vocabulary = read_vocabulary(model["vocab"], bytes_of);
  for (int byte = 0; model["unk_token"] && byte < 256; ++byte) {
    model["unk_token"].require(vocabulary.find(std::string(1, static_cast<char>(byte))).has_value(),
                               "null unless every byte has a token");
  }
  const std::vector<Bpe::Merge> merges = read_merges(model["merges"], vocabulary, bytes_of);
  return {std::move(vocabulary), merges, model["ignore_merges"].flag()};
}

// Marks and spaces change places, so no text reaches a spelling that has a space of its own.
std::string piece_bytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const std::string_view character = spelling.substr(0, character_at(spelling, 0).size);
    bytes += character == kSpaceMark ? " " : character == " " ? kSpaceMark : character;
    spelling.remove_prefix(character.size());
  }
  return bytes;
}

void check_piece_decoder(const FilePart& field) {
  for (const FilePart& step : steps_of(field, "decoders")) {
    const std::string& type = step["type"].text();
    step["type"].require(type == "Replace" || type == "ByteFallback" || type == "Fuse",
                         "Replace, ByteFallback, Fuse or Sequence");
    if (type != "Replace") continue;
    step["pattern"]["String"].require(step["pattern"]["String"].text() == kSpaceMark, kSpaceMark);
    step["content"].require(step["content"].text() == " ", "one space");
  }
}

// Gemma's file turns spaces into marks. Turning its marks into spaces gives the same ids, and a vocabulary of
// plain text.
TokenizerFile read_spaced_pieces(const FilePart& root) {
  check_piece_steps(root);
  check_piece_decoder(root["decoder"]);
  const FilePart model = root["model"];
  Vocabulary vocabulary = read_vocabulary(model["vocab"], piece_bytes);
  std::vector<AddedToken> added = read_added_tokens(root["added_tokens"], model["vocab"].node);

  std::map<Token, std::string> respelled;
  const std::array<Token, 256> bytes = fallback_tokens(vocabulary);
  for (std::size_t byte = 0; byte < bytes.size(); ++byte) respelled[bytes[byte]] = {static_cast<char>(byte)};
  std::unordered_set<Token> specials;
  for (const AddedToken& token : added) {
    respelled[token.id] = without_space_marks({token.content}).text;
    if (token.special) specials.insert(token.id);
  }

  // The special tokens are in the vocabulary, where merges could make them out of data.
  std::vector<Bpe::Merge> merges = read_merges(model["merges"], vocabulary, piece_bytes);
  std::erase_if(merges, [&](const Bpe::Merge& merge) { return specials.contains(merge.result); });
  // The file takes a whole text as one word. Cutting it where no merge could cross changes no id, and lets
  // prompts share the work on their beginning.
  std::bitset<256> joins_space;
  for (const Bpe::Merge& merge : merges) {
    if (vocabulary[merge.right].starts_with(' '))
      joins_space.set(static_cast<unsigned char>(vocabulary[merge.left].back()));
  }

  TokenizerFile file{without_space_marks,
                     {},
                     {std::move(vocabulary), merges, false},
                     std::move(added),
                     std::move(respelled)};
  file.pre_tokenizer.cut_at_spaces(joins_space);
  file.model.fall_back_to(bytes);
  return file;
}

TokenizerFile read_parts(const FilePart& root) {
  const FilePart model = root["model"];
  if (model["byte_fallback"].flag()) return read_spaced_pieces(root);
  check_model_options(model);
  for (const FilePart& step : steps_of(root["decoder"], "decoders")) {
    step["type"].require(step["type"].text() == "ByteLevel", "ByteLevel");
  }
  return {read_normalizer(root["normalizer"]), read_pre_tokenizer(root["pre_tokenizer"]), read_model(model),
          read_added_tokens(root["added_tokens"], model["vocab"].node)};
}

}  // namespace

TokenizerFile read_tokenizer_file(const std::filesystem::path& path) {
  const Json root = read_json(path);
  try {
    return read_parts({root, ""});
  } catch (const InputError& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace ratoon
