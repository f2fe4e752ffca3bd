#include "text/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "text/unicode.h"

namespace ratoon {
namespace {

// \w as Unicode Technical Standard 18 defines it.
constexpr std::string_view kWordCharacter = R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}])";

bool is_name_byte(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9') ||
         byte == '_';
}

// Markup must write both ends of a special token and all its punctuation. Data may fill in a name, as
// in '<|' + role + '|>'.
bool is_written_by_markup(const Prompt& prompt, ByteRange token) {
  return std::ranges::all_of(prompt.data_within(token.begin, token.end), [&](const ByteRange& data) {
    return data.begin > token.begin && data.end < token.end &&
           std::all_of(&prompt.text[data.begin], &prompt.text[data.end], is_name_byte);
  });
}

bool is_all_data(const Prompt& prompt, ByteRange range) {
  const auto data = prompt.data_within(range.begin, range.end);
  return data.size() == 1 && data[0].begin <= range.begin && data[0].end >= range.end;
}

std::size_t skip_space_backward(std::string_view text, std::size_t offset, std::size_t limit) {
  while (offset > limit && is_white_space(character_before(text, offset).code)) {
    offset -= character_before(text, offset).size;
  }
  return offset;
}

std::size_t skip_space(std::string_view text, std::size_t offset) {
  while (offset < text.size() && is_white_space(character_at(text, offset).code)) {
    offset += character_at(text, offset).size;
  }
  return offset;
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens)
    : tokens_(std::move(tokens)), word_character_(kWordCharacter) {
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<unsigned char>(token.content[0]));
}

// The sorted tokens serve as a trie: each byte narrows the range of those that still match.
const AddedToken* AddedTokenFinder::longest_prefix_of(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span candidates = tokens_;
  for (std::size_t i = 0; i < text.size() && !candidates.empty(); ++i) {
    const auto byte_of = [i](const AddedToken& token) {
      return i < token.content.size() ? static_cast<unsigned char>(token.content[i]) : -1;
    };
    candidates = std::ranges::equal_range(candidates, int{static_cast<unsigned char>(text[i])}, {}, byte_of);
    if (!candidates.empty() && candidates[0].content.size() == i + 1) longest = candidates.data();
  }
  return longest;
}

bool AddedTokenFinder::adjoins_word(std::string_view text, ByteRange range) const {
  std::string neighbours;
  if (range.begin > 0) neighbours += to_utf8(character_before(text, range.begin).code);
  if (range.end < text.size()) neighbours += to_utf8(character_at(text, range.end).code);
  return word_character_.find(with_stand_ins(neighbours), 0, false).found;
}

void AddedTokenFinder::split(Prompt prompt, std::vector<Segment>& segments) const {
  const std::string_view text = prompt.text;
  std::size_t done = 0;
  for (std::size_t offset = 0; offset < text.size();) {
    const bool may_start = first_bytes_[static_cast<unsigned char>(text[offset])];
    const AddedToken* token = may_start ? longest_prefix_of(text.substr(offset)) : nullptr;
    if (token == nullptr) {
      ++offset;
      continue;
    }
    const ByteRange match{offset, offset + token->content.size()};
    offset = match.end;
    if (token->special && !is_written_by_markup(prompt, match)) {
      // A spelling that runs into markup must not hide a token that starts there.
      if (!is_all_data(prompt, match)) offset = match.begin + 1;
      continue;
    }
    if (token->single_word && adjoins_word(text, match)) continue;

    const std::size_t begin = token->lstrip ? skip_space_backward(text, match.begin, done) : match.begin;
    segments.push_back({prompt.slice(done, std::max(begin, done)), token->id});
    done = token->rstrip ? skip_space(text, std::max(match.end, done)) : match.end;
  }
  segments.push_back({done == 0 ? std::move(prompt) : prompt.slice(done, text.size())});
}

}  // namespace ratoon
