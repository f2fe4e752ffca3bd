#include "text/tokenizer_parts.h"

#include <array>
#include <optional>
#include <unordered_map>
#include <utility>

#include "core/error.h"

namespace ratoon {
namespace {

constexpr int kMaxNesting = 8;
constexpr Token kMaxToken = 1 << 24;

const Json kAbsent;

bool is_token(const Json& id) { return id.is_number_unsigned() && id.get<std::uint64_t>() < kMaxToken; }

void flatten(const FilePart& field, const char* list, std::vector<FilePart>& steps, int depth = 0) {
  if (!field) return;
  if (field["type"].text() != "Sequence") return steps.push_back(field);
  if (depth == kMaxNesting) fail("{} nests more than {} sequences", field.name, kMaxNesting);
  for (const FilePart& member : field[list].elements()) flatten(member, list, steps, depth + 1);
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

void require_space_pattern(const FilePart& pattern) {
  pattern["String"].require(pattern["String"].node == " ", "one space");
}

}  // namespace

FilePart FilePart::operator[](const char* key) const {
  require(node.is_object(), "an object");
  const auto found = node.find(key);
  return {found == node.end() ? kAbsent : *found, name.empty() ? key : name + '.' + key};
}

std::vector<FilePart> FilePart::elements() const {
  require(node.is_array(), "a list");
  std::vector<FilePart> fields;
  for (const Json& element : node) fields.push_back({element, fmt::format("{}[{}]", name, fields.size())});
  return fields;
}

const std::string& FilePart::text() const {
  require(node.is_string(), "a string");
  return node.get_ref<const std::string&>();
}

bool FilePart::flag(bool fallback) const {
  require(node.is_boolean() || node.is_null(), "true or false");
  return node.is_null() ? fallback : node.get<bool>();
}

void FilePart::require(bool holds, std::string_view rule) const {
  if (holds) return;
  if (&node == &kAbsent) fail("{} must be {}, but is missing", name, rule);
  const std::string value = node.is_object() ? "an object" : node.is_array() ? "a list" : node.dump();
  fail("{} must be {}, not {}", name.empty() ? "the file" : name, rule, value);
}

std::vector<FilePart> steps_of(const FilePart& field, const char* list) {
  std::vector<FilePart> steps;
  flatten(field, list, steps);
  return steps;
}

void check_model_options(const FilePart& model) {
  if (model["type"]) model["type"].require(model["type"].text() == "BPE", "BPE");
  model["dropout"].require(!model["dropout"] || model["dropout"].node == 0, "null");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    model[affix].require(!model[affix] || model[affix].text().empty(), "empty");
  }
}

void check_piece_steps(const FilePart& root) {
  const FilePart model = root["model"];
  check_model_options(model);
  model["byte_fallback"].require(model["byte_fallback"].flag(), "true, as in Gemma's tokenizer");
  model["ignore_merges"].require(!model["ignore_merges"].flag(), "false");

  const std::vector<FilePart> normalizers = steps_of(root["normalizer"], "normalizers");
  if (normalizers.empty()) fail("normalizer must replace each space with {}, but is empty", kSpaceMark);
  for (const FilePart& step : normalizers) {
    step["type"].require(step["type"].text() == "Replace", "Replace");
    require_space_pattern(step["pattern"]);
    step["content"].require(step["content"].text() == kSpaceMark, kSpaceMark);
  }
  // Such a split does nothing, since no space is left.
  for (const FilePart& step : steps_of(root["pre_tokenizer"], "pretokenizers")) {
    step["type"].require(step["type"].text() == "Split", "Split");
    require_space_pattern(step["pattern"]);
    step["invert"].require(!step["invert"].flag(), "false");
  }
}

std::array<Token, 256> fallback_tokens(const Vocabulary& vocabulary) {
  std::array<Token, 256> tokens{};
  for (std::size_t byte = 0; byte < tokens.size(); ++byte) {
    const std::string name = fmt::format("<0x{:02X}>", byte);
    auto token = vocabulary.find(name);
    // The first Gemma's file has a tab in place of <0x09>.
    if (!token) token = vocabulary.find(std::string(1, static_cast<char>(byte)));
    if (!token) fail("model.vocab must hold a token for every byte, but lacks {}", name);
    tokens[byte] = *token;
  }
  return tokens;
}

Vocabulary read_vocabulary(const FilePart& vocab, Spelling bytes_of) {
  vocab.require(vocab.node.is_object(), "an object");
  std::vector<std::string> entries;
  for (const auto& [spelling, id] : vocab.node.get_ref<const Json::object_t&>()) {
    if (!is_token(id))
      FilePart{id, fmt::format("{}[\"{}\"]", vocab.name, spelling)}.require(false, "a token id");
    const auto token = id.get<std::size_t>();
    if (token >= entries.size()) entries.resize(token + 1);
    if (!entries[token].empty()) fail("{} gives the id {} twice", vocab.name, token);
    entries[token] = bytes_of(spelling);
  }
  return Vocabulary(std::move(entries));
}

std::vector<Bpe::Merge> read_merges(const FilePart& field, const Vocabulary& vocabulary, Spelling bytes_of) {
  field.require(field.node.is_array(), "a list");
  std::vector<Bpe::Merge> merges;
  for (const Json& merge : field.node) {
    const auto halves = halves_of(merge);
    if (!halves) fail("{}[{}] must be a pair of tokens", field.name, merges.size());
    const std::string left = bytes_of(halves->first);
    const std::string right = bytes_of(halves->second);
    const std::array tokens = {vocabulary.find(left), vocabulary.find(right), vocabulary.find(left + right)};
    if (!tokens[0] || !tokens[1] || !tokens[2]) {
      fail("{}[{}] is {}, but the vocabulary must hold both tokens and what they join to", field.name,
           merges.size(), merge.dump());
    }
    merges.push_back({*tokens[0], *tokens[1], *tokens[2]});
  }
  return merges;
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

}  // namespace ratoon
