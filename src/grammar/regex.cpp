#include "grammar/regex.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "core/error.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

constexpr int kMaxGroupDepth = 32;

CharacterSet all_but(CharacterSet set) {
  std::ranges::sort(set, {}, &CharacterRange::first);
  CharacterSet rest;
  char32_t next = 0;
  for (const auto [first, last] : set) {
    if (first > next) rest.push_back({next, first - 1});
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kAnyCharacter.last) rest.push_back({next, kAnyCharacter.last});
  return rest;
}

CharacterSet only(char32_t code) { return {{code, code}}; }

CharacterSet shorthand(char letter) {
  if (letter == 'd') return {{'0', '9'}};
  if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
          {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
}

// Each method that takes a node adds what it reads after that node, and returns where a match of it ends.
class RegexParser {
 public:
  RegexParser(std::string_view pattern, Ebnf& budget) : rest_(pattern), budget_(budget) {}

  std::vector<RegexSearch> parse() && {
    if (rest_.starts_with("^(?=") || rest_.starts_with("^(?!")) {
      skip("^");
      for (bool negated = false; (negated = skip("(?!")) || skip("(?=");)
        add_search(group(start(0), 0), negated);
      add_search(sequence(start(0), 0), false);
      if (rest_.starts_with('|')) fail("may not have | outside a group after a lookahead");
    } else {
      add_search(choices(0, 0), false);
    }
    if (!rest_.empty()) fail("has a ) that closes nothing");
    return std::move(searches_);
  }

 private:
  void add_search(int end, bool negated) {
    after(end);
    searches_.push_back({std::exchange(nodes_, std::vector<RegexNode>(1)), negated});
  }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take() {
    if (rest_.empty()) fail("ends too early");
    budget_.spend(1);
    const auto [code, size] = character_at(rest_, 0);
    rest_.remove_prefix(size);
    return code;
  }

  std::uint32_t number(int base, std::size_t exact_digits = 0) {
    const std::string_view digits = exact_digits > 0 ? rest_.substr(0, exact_digits) : rest_;
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    const std::size_t size = end - digits.data();
    if (error != std::errc{} || size < exact_digits) fail("has a malformed count or escape");
    budget_.spend(static_cast<std::int64_t>(size));
    rest_.remove_prefix(size);
    return value;
  }

  int after(int from, RegexNode node = {}) {
    budget_.spend(1);
    const int added = static_cast<int>(nodes_.size());
    nodes_[from].next.push_back(added);
    nodes_.push_back(std::move(node));
    return added;
  }

  int start(int from) { return after(after(from, {.anchor = RegexNode::Anchor::start})); }

  int sequence(int from, int depth) {
    int end = after(from);
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') end = repeated(end, depth);
    return end;
  }

  // After its opening.
  int group(int from, int depth) {
    const int end = choices(from, depth + 1);
    if (!skip(")")) fail("has a ( that is never closed");
    return end;
  }

  int choices(int from, int depth) {
    if (depth > kMaxGroupDepth) fail("may nest groups at most {} deep", kMaxGroupDepth);
    std::vector<int> ends;
    do {
      ends.push_back(sequence(from, depth));
    } while (skip("|"));
    const int joined = after(ends.back());
    ends.pop_back();
    for (const int end : ends) nodes_[end].next.push_back(joined);
    return joined;
  }

  std::pair<std::int64_t, std::int64_t> count() {
    if (skip("*")) return {0, kUnlimited};
    if (skip("+")) return {1, kUnlimited};
    if (skip("?")) return {0, 1};
    if (!skip("{")) return {1, 1};
    const std::int64_t least = number(10);
    const std::int64_t most = !skip(",") ? least : rest_.starts_with('}') ? kUnlimited : number(10);
    if (!skip("}") || least > most) fail("has a malformed count");
    return {least, most};
  }

  // An atom is read again for each copy of it.
  int repeated(int from, int depth) {
    const std::string_view source = rest_;
    int copy_start = after(from);
    int end = atom(copy_start, depth);
    const std::size_t before_count = rest_.size();
    const auto [least, most] = count();
    if (rest_.size() < before_count) skip("?");  // laziness changes nothing about what matches
    if (most == 0) return after(from);

    const std::string_view remainder = rest_;
    std::vector<int> exits;
    if (least == 0) exits.push_back(from);
    for (std::int64_t copies = 1; copies < (most < kUnlimited ? most : least); ++copies) {
      if (copies >= least) exits.push_back(end);
      rest_ = source;
      copy_start = after(end);
      end = atom(copy_start, depth);
    }
    rest_ = remainder;
    if (most >= kUnlimited) nodes_[end].next.push_back(copy_start);
    end = after(end);
    for (const int exit : exits) nodes_[exit].next.push_back(end);
    return end;
  }

  int atom(int from, int depth) {
    if (skip("^")) return start(from);
    if (skip("$")) return after(after(from, {.anchor = RegexNode::Anchor::end}));
    if (skip("(")) {
      skip_group_name();
      return group(from, depth);
    }
    if (std::string_view("*+?").find(rest_[0]) != std::string_view::npos) fail("repeats nothing");
    CharacterSet set = skip("[")   ? character_class()
                       : skip(".") ? all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})
                                   : character();
    if (set.empty()) fail("has a class without characters");
    return after(after(from, {.reads = std::move(set)}));
  }

  void skip_group_name() {
    if (skip("?:") || !skip("?")) return;
    if (!(skip("<") || skip("P<")) || skip("=") || skip("!"))
      fail("may have no flags or lookbehind, and lookahead only after a leading ^");
    while (take() != '>') continue;
  }

  CharacterSet character_class() {
    const bool negated = skip("^");
    const auto is_single = [](const CharacterSet& set) {
      return set.size() == 1 && set[0].first == set[0].last;
    };
    CharacterSet set;
    while (!skip("]")) {
      CharacterSet item = character();
      if (is_single(item) && !rest_.starts_with("-]") && skip("-")) {
        const CharacterSet last = character();
        if (!is_single(last) || last[0].last < item[0].first) fail("has a malformed range");
        item[0].last = last[0].last;
      }
      set.insert(set.end(), item.begin(), item.end());
    }
    return negated ? all_but(std::move(set)) : set;
  }

  CharacterSet character() {
    if (!skip("\\")) return only(take());
    const char32_t code = take();
    if (code > 0x7F || std::isalnum(static_cast<int>(code)) == 0) return only(code);
    const char letter = static_cast<char>(code);
    if (letter == 'd' || letter == 'w' || letter == 's') return shorthand(letter);
    if (letter == 'D' || letter == 'W' || letter == 'S') return all_but(shorthand(letter - 'A' + 'a'));
    if (letter == 'x' || letter == 'u') return only(number(16, letter == 'x' ? 2 : 4));
    if (letter == '0') return only(0);
    const std::size_t control = std::string_view("tnvfr").find(letter);
    if (control == std::string_view::npos) fail("may not have \\{}", letter);
    return only('\t' + control);
  }

  std::string_view rest_;
  Ebnf& budget_;
  std::vector<RegexNode> nodes_{1};
  std::vector<RegexSearch> searches_;
};

}  // namespace

std::vector<RegexSearch> parse_regex(std::string_view pattern, Ebnf& budget) {
  return RegexParser(pattern, budget).parse();
}

}  // namespace ratoon
