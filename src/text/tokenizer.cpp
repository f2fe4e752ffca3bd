#include "text/tokenizer.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "text/token_memo.h"
#include "text/tokenizer_file.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

// The longest run of whole characters with which every text's segment `index` starts.
std::string_view shared_start(const std::vector<std::vector<Segment>>& texts, std::size_t index) {
  std::optional<std::string_view> start;
  for (const std::vector<Segment>& segments : texts) {
    if (index >= segments.size()) continue;
    const std::string& text = segments[index].prompt.text;
    if (!start) start = text;
    if (text.starts_with(*start)) continue;
    std::size_t size = std::ranges::mismatch(*start, text).in1 - start->begin();
    while (is_continuation_byte((*start)[size])) --size;
    start = start->substr(0, size);
  }
  return start.value_or("");
}

}  // namespace

// Text passes through these in order: added tokens, the normalizer, added tokens that are `normalized`,
// the pre-tokenizer and the model.
struct Tokenizer::Stages : TokenizerFile {
  explicit Stages(TokenizerFile file) : TokenizerFile(std::move(file)), size(model.vocabulary().size()) {
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (AddedToken token : added_tokens) {
      size = std::max(size, token.id + 1);
      added_by_content.emplace(respelled.contains(token.id) ? respelled.at(token.id) : token.content,
                               token.id);
      added_by_id.emplace(token.id, token);
      if (token.normalized && normalize) token.content = normalize({token.content}).text;
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    raw_finder = AddedTokenFinder(std::move(raw));
    normalized_finder = AddedTokenFinder(std::move(normalized));
  }

  std::vector<Segment> segment(Prompt prompt) const {
    if (prompt.text.size() >= std::numeric_limits<int>::max()) {
      fail("the text to tokenize must be under 2 GiB, not {} bytes", prompt.text.size());
    }
    require_utf8(prompt.text, "the text to tokenize");
    std::vector<Segment> raw;
    raw_finder.split(std::move(prompt), raw);
    std::vector<Segment> segments;
    for (Segment& part : raw) {
      normalized_finder.split(normalize ? normalize(part.prompt) : std::move(part.prompt), segments);
      segments.back().token = part.token;
    }
    return segments;
  }

  PreTokenizer::WordSink merge_into(std::vector<Token>& tokens) const {
    return [this, &tokens](std::string_view word) { model.encode(word, tokens); };
  }

  void encode(const Segment& segment, std::size_t offset, std::vector<Token>& tokens) const {
    pre_tokenizer.split(std::string_view(segment.prompt.text).substr(offset), merge_into(tokens));
    if (segment.token) tokens.push_back(*segment.token);
  }

  int size;
  std::map<Token, AddedToken> added_by_id;
  std::map<std::string, Token, std::less<>> added_by_content;
  AddedTokenFinder raw_finder;
  AddedTokenFinder normalized_finder;
};

Tokenizer::Tokenizer(std::shared_ptr<const Stages> stages) : stages_(std::move(stages)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& tokenizer_json) {
  return Tokenizer(std::make_shared<Stages>(read_tokenizer_file(tokenizer_json)));
}

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  return encode(Prompt{std::string(text)});
}

std::vector<Token> Tokenizer::encode_plain(std::string_view text) const {
  return encode(Prompt::from_data(std::string(text)));
}

std::vector<Token> Tokenizer::encode(const Prompt& prompt) const {
  std::vector<Token> tokens;
  for (const Segment& segment : stages_->segment(prompt)) stages_->encode(segment, 0, tokens);
  return tokens;
}

std::vector<Token> Tokenizer::encode(const Prompt& prompt, TokenMemo& memo, std::string_view salt) const {
  std::vector<Token> tokens;
  for (const auto& [part, added] : stages_->segment(prompt)) {
    if (!memo.recall(salt, part.text, tokens)) {
      const std::size_t start = tokens.size();
      stages_->pre_tokenizer.split(part.text, stages_->merge_into(tokens));
      memo.keep(salt, part.text, std::span(tokens).subspan(start));
    }
    if (added) tokens.push_back(*added);
  }
  return tokens;
}

std::vector<std::vector<Token>> Tokenizer::encode_all(std::span<const Prompt> prompts) const {
  std::vector<std::vector<Segment>> texts;
  std::size_t most_segments = 0;
  for (const Prompt& prompt : prompts) {
    most_segments = std::max(most_segments, texts.emplace_back(stages_->segment(prompt)).size());
  }

  std::vector<std::vector<Token>> tokens(prompts.size());
  for (std::size_t index = 0; index < most_segments; ++index) {
    std::vector<Token> shared;
    const std::size_t offset =
        stages_->pre_tokenizer.split_start(shared_start(texts, index), stages_->merge_into(shared));
    for (std::size_t i = 0; i < texts.size(); ++i) {
      if (index >= texts[i].size()) continue;
      tokens[i].insert(tokens[i].end(), shared.begin(), shared.end());
      stages_->encode(texts[i][index], offset, tokens[i]);
    }
  }
  return tokens;
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += bytes(token);
  return repair_utf8(text);
}

std::string_view Tokenizer::bytes(Token token) const {
  const auto respelled = stages_->respelled.find(token);
  if (respelled != stages_->respelled.end()) return respelled->second;
  const auto added = stages_->added_by_id.find(token);
  if (added != stages_->added_by_id.end()) return added->second.content;
  const Vocabulary& vocabulary = stages_->model.vocabulary();
  return token >= 0 && token < vocabulary.size() ? vocabulary[token] : "";
}

std::optional<Token> Tokenizer::find(std::string_view token_text) const {
  const auto added = stages_->added_by_content.find(token_text);
  if (added != stages_->added_by_content.end()) return added->second;
  const std::optional<Token> token = stages_->model.vocabulary().find(token_text);
  return token && stages_->respelled.contains(*token) && bytes(*token) != token_text ? std::nullopt : token;
}

bool Tokenizer::is_special(Token token) const {
  const auto added = stages_->added_by_id.find(token);
  return added != stages_->added_by_id.end() && added->second.special;
}

int Tokenizer::size() const { return stages_->size; }

}  // namespace ratoon
