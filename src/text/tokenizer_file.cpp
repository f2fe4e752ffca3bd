#include "text/tokenizer_file.h"

#include <array>
#include <string>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

constexpr int kMaxNesting = 8;
constexpr Token kMaxToken = 1 << 24;
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Digits alone follows Unicode 17, which added these.
constexpr std::string_view kDigitPattern = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

const Json kAbsent;

// A value in the file, and its name for messages. An absent one is null.
struct FilePart {
  const Json& node;
  std::string name;

  explicit operator bool() const { return !node.is_null(); }

  FilePart operator[](const char* key) const {
    require(node.is_object(), "an object");
    const auto found = node.find(key);
    return {found == node.end() ? kAbsent : *found, name.empty() ? key : name + '.' + key};
  }

  std::vector<FilePart> elements() const {
    require(node.is_array(), "a list");
    std::vector<FilePart> fields;
    for (const Json& element : node) fields.push_back({element, fmt::format("{}[{}]", name, fields.size())});
    return fields;
  }

  const std::string& text() const {
    require(node.is_string(), "a string");
    return node.get_ref<const std::string&>();
  }

  bool flag(bool fallback = false) const {
    require(node.is_boolean() || node.is_null(), "true or false");
    return node.is_null() ? fallback : node.get<bool>();
  }

  void require(bool holds, std::string_view rule) const {
    if (holds) return;
    if (&node == &kAbsent) fail("{} must be {}, but is missing", name, rule);
    const std::string value = node.is_object() ? "an object" : node.is_array() ? "a list" : node.dump();
    fail("{} must be {}, not {}", name.empty() ? "the file" : name, rule, value);
  }
};

bool is_token(const Json& id) { return id.is_number_unsigned() && id.get<std::uint64_t>() < kMaxToken; }

// The members of a Sequence, or the one step that is no Sequence.
void flatten(const FilePart& field, const char* list, std::vector<FilePart>& steps, int depth = 0) {
  if (!field) return;
  if (field["type"].text() != "Sequence") return steps.push_back(field);
  if (depth == kMaxNesting) fail("{} nests more than {} sequences", field.name, kMaxNesting);
  for (const FilePart& member : field[list].elements()) flatten(member, list, steps, depth + 1);
}

std::vector<FilePart> steps_of(const FilePart& field, const char* list) {
  std::vector<FilePart> steps;
  flatten(field, list, steps);
  return steps;
}

// Any sequence of normal forms equals a single one.
std::optional<Normalizer> read_normalizer(const FilePart& field) {
  const std::vector<FilePart> steps = steps_of(field, "normalizers");
  if (steps.empty()) return std::nullopt;
  NormalForm form;
  for (const FilePart& step : steps) {
    const std::string& type = step["type"].text();
    step["type"].require(type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD",
                         "NFC, NFD, NFKC, NFKD or Sequence");
    form.composed = type.ends_with('C');
    form.compatible |= type.starts_with("NFK");
  }
  return Normalizer(form);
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
  if (!has_bytes) fail("pre_tokenizer must end in ByteLevel: only byte-level BPE is supported");
  return pre_tokenizer;
}

// The file spells a printable Latin-1 byte as itself, and the others, in order, from U+0100 on. Returns
// nothing for a spelling outside that alphabet.
std::optional<std::string> bytes_of(std::string_view spelling) {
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
    if (code >= kBytes.size() || kBytes[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kBytes[code]);
    offset += size;
  }
  return bytes;
}

// An entry outside the alphabet is one that no text can reach, unless it is an added token too.
Vocabulary read_vocabulary(const FilePart& vocab) {
  vocab.require(vocab.node.is_object(), "an object");
  std::vector<std::string> entries;
  for (const auto& [spelling, id] : vocab.node.get_ref<const Json::object_t&>()) {
    if (!is_token(id))
      FilePart{id, fmt::format("{}[\"{}\"]", vocab.name, spelling)}.require(false, "a token id");
    const auto token = id.get<std::size_t>();
    if (token >= entries.size()) entries.resize(token + 1);
    if (!entries[token].empty()) fail("{} gives the id {} twice", vocab.name, token);
    entries[token] = bytes_of(spelling).value_or("");
  }
  return Vocabulary(std::move(entries));
}

// A merge is written "left right" or ["left", "right"].
std::optional<std::pair<std::string_view, std::string_view>> halves_of(const Json& merge) {
  if (merge.is_string()) {
    const std::string_view text = merge.get_ref<const std::string&>();
    const std::size_t space = text.find(' ');
    if (space != std::string_view::npos) return {{text.substr(0, space), text.substr(space + 1)}};
  } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
    return {{merge[0].get_ref<const std::string&>(), merge[1].get_ref<const std::string&>()}};
  }
  return std::nullopt;
}

std::vector<Bpe::Merge> read_merges(const FilePart& field, const Vocabulary& vocabulary) {
  field.require(field.node.is_array(), "a list");
  std::vector<Bpe::Merge> merges;
  for (const Json& merge : field.node) {
    const auto halves = halves_of(merge);
    if (!halves) fail("{}[{}] must be a pair of tokens", field.name, merges.size());
    const std::string left = bytes_of(halves->first).value_or("");
    const std::string right = bytes_of(halves->second).value_or("");
    const std::array tokens = {vocabulary.find(left), vocabulary.find(right), vocabulary.find(left + right)};
    if (!tokens[0] || !tokens[1] || !tokens[2]) {
      fail("{}[{}] is {}, but the vocabulary must hold both tokens and what they join to", field.name,
           merges.size(), merge.dump());
    }
    merges.push_back({*tokens[0], *tokens[1], *tokens[2]});
  }
  return merges;
}

void check_model_options(const FilePart& model) {
  if (model["type"]) model["type"].require(model["type"].text() == "BPE", "BPE");
  model["byte_fallback"].require(!model["byte_fallback"].flag(), "false: only byte-level BPE is supported");
  model["dropout"].require(!model["dropout"] || model["dropout"].node == 0, "null");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    model[affix].require(!model[affix] || model[affix].text().empty(), "empty");
  }
}

Bpe read_model(const FilePart& model) {
  Vocabulary vocabulary = read_vocabulary(model["vocab"]);
  for (int byte = 0; model["unk_token"] && byte < 256; ++byte) {
    model["unk_token"].require(vocabulary.find(std::string(1, static_cast<char>(byte))).has_value(),
                               "null unless every byte has a token");
  }
  const std::vector<Bpe::Merge> merges = read_merges(model["merges"], vocabulary);
  return {std::move(vocabulary), merges, model["ignore_merges"].flag()};
}

std::vector<AddedToken> read_added_tokens(const FilePart& list, const Json& vocab) {
  std::vector<AddedToken> tokens;
  if (!list) return tokens;
  const std::vector<FilePart> entries = list.elements();
  // One pass over the vocabulary, since looking a key up in it is a pass too.
  std::unordered_map<std::string_view, std::optional<Token>> ids;
  for (const FilePart& entry : entries) ids[entry["content"].text()] = std::nullopt;
  for (const auto& [spelling, id] : vocab.get_ref<const Json::object_t&>()) {
    if (const auto added = ids.find(spelling); added != ids.end()) added->second = id.get<Token>();
  }

  auto next_id = static_cast<Token>(vocab.size());
  for (const FilePart& entry : entries) {
    const std::string& content = entry["content"].text();
    entry["content"].require(!content.empty(), "some text");
    // `tokenizers` numbers added tokens itself, so another id would mean two things.
    if (!ids[content]) ids[content] = next_id++;
    const Token id = *ids[content];
    entry["id"].require(entry["id"].node == id,
                        fmt::format("{}, the id that \"{}\" gets in this order", id, content));
    const bool special = entry["special"].flag();
    tokens.push_back({id, content, special, entry["normalized"].flag(!special), entry["single_word"].flag(),
                      entry["lstrip"].flag(), entry["rstrip"].flag()});
  }
  return tokens;
}

TokenizerFile read_parts(const FilePart& root) {
  check_model_options(root["model"]);
  for (const FilePart& step : steps_of(root["decoder"], "decoders")) {
    step["type"].require(step["type"].text() == "ByteLevel", "ByteLevel");
  }
  return {read_normalizer(root["normalizer"]), read_pre_tokenizer(root["pre_tokenizer"]),
          read_model(root["model"]), read_added_tokens(root["added_tokens"], root["model"]["vocab"].node)};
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
