#include "grammar/strings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "text/reply_tags.h"

namespace ratoon {
namespace {

// XGrammar tries the vocabulary on each state, which takes longer the more tokens the state lets pass.
constexpr std::int64_t kCostPerLetter = 30;
constexpr std::int64_t kCostOfAnyText = 3600;
// A minimum length takes such a state for each character.
constexpr std::int64_t kLongestJsonLead = 8;
constexpr std::int64_t kLongestRawLead = 16;
// A maximum beside a pattern takes a copy of its states for each character. A larger one is a budget instead.
constexpr std::int64_t kLongestCountedMatch = 128;

constexpr const char* kPlainCharacter = R"([ !#-\[\]-\ud7ff\ue000-\U0010ffff])";
constexpr const char* kAfterJsonText = R"("\"" [,:}\] \n])";
constexpr const char* kAfterRawText = R"("\n</")";
// Any escape but half of a surrogate pair.
constexpr const char* kAnyEscape =
    R"("\\" (["\\/bfnrt] | "u" ([0-9a-cA-CefEF] [0-9a-fA-F] | [dD] [0-7] | [dD] [89abAB] [0-9a-fA-F])"
    R"( [0-9a-fA-F] "\\u" [dD] [c-fC-F]) [0-9a-fA-F] [0-9a-fA-F]))";

CharacterSet without(const CharacterSet& set, CharacterRange gap) {
  CharacterSet rest;
  for (const auto [first, last] : set) {
    if (first < gap.first) rest.push_back({first, std::min<char32_t>(last, gap.first - 1)});
    if (last > gap.last) rest.push_back({std::max<char32_t>(first, gap.last + 1), last});
  }
  return rest;
}

bool has(const CharacterSet& set, char32_t code) {
  return std::ranges::any_of(set,
                             [&](CharacterRange range) { return range.first <= code && code <= range.last; });
}

// The ways to write one character of the set. A raw one is never <, which might start the closing tag.
std::vector<Phrase> spell(const CharacterSet& set, Spelling spelling) {
  constexpr std::pair<char, const char*> kEscapes[] = {
      {'"', "\\\""}, {'\\', "\\\\"}, {'\n', "\\n"}, {'\r', "\\r"}, {'\t', "\\t"}};
  std::vector<Phrase> ways;
  CharacterSet plain = without(set, {0xD800, 0xDFFF});
  if (spelling == Spelling::raw) {
    plain = without(plain, {'<', '<'});
  } else {
    plain = without(without(without(plain, {0, 0x1F}), {'"', '"'}), {'\\', '\\'});
    for (const auto& [code, escape] : kEscapes) {
      if (has(set, code)) ways.push_back(literal(escape));
    }
  }
  std::string ranges;
  for (const auto [first, last] : plain) {
    ranges += fmt::format("\\U{:08x}-\\U{:08x}", std::uint32_t{first}, std::uint32_t{last});
  }
  if (!ranges.empty()) ways.emplace_back('[' + ranges + ']');
  return ways;
}

std::int64_t cost(const CharacterSet& set) {
  if (has(set, U'中')) return kCostOfAnyText;
  std::int64_t letters = 0;
  for (char letter = 'a'; letter <= 'z'; ++letter) letters += has(set, letter) ? 1 : 0;
  return letters * kCostPerLetter;
}

// A rule for each state of the automaton that keeps all the limits.
Phrase matching_text(Ebnf& ebnf, Spelling spelling, const StringLimits& limits) {
  const bool is_long = limits.most > kLongestCountedMatch;
  Automaton automaton = length_automaton(limits.least, is_long ? kUnlimited : limits.most, ebnf);
  for (const std::string_view pattern : limits.patterns)
    automaton = with_pattern(std::move(automaton), pattern, ebnf);
  std::vector<Phrase> rules(automaton.states.size());
  for (Phrase& rule : rules) rule = ebnf.declare();
  for (std::size_t index = 0; index < rules.size(); ++index) {
    const Automaton::State& state = automaton.states[index];
    std::map<int, CharacterSet> by_target;
    for (const auto& [range, target] : state.edges) by_target[target].push_back(range);

    std::vector<Phrase> choices(state.accepts ? 1 : 0);
    for (const auto& [target, set] : by_target) {
      ebnf.spend(cost(set));
      for (const Phrase& way : spell(set, spelling)) choices.push_back(way + rules[target]);
    }
    ebnf.define(rules[index], std::move(choices),
                spelling == Spelling::json ? kAfterJsonText : kAfterRawText);
  }
  return ebnf.within_budget(rules.front(), is_long ? limits.most : kUnlimited);
}

Phrase json_text(Ebnf& ebnf, std::int64_t least) {
  return ebnf.shared(fmt::format("JSON text {}", least), [&] {
    Phrase rule = ebnf.declare();
    const Phrase rest = least == 0 ? rule : json_text(ebnf, least - 1);
    std::vector<Phrase> choices{kPlainCharacter + rest, kAnyEscape + rest};
    if (least == 0) choices.emplace_back();
    ebnf.define(rule, std::move(choices), kAfterJsonText);
    return rule;
  });
}

// Any text without the closing tag. XGrammar's own way is faster to compile, but lets bytes pass that form no
// character, and does not count them towards a length.
Phrase tagless_text(Ebnf& ebnf, bool counted) {
  constexpr std::string_view kTag = tags::kParameterEnd.substr(1);
  if (!counted) return ebnf.any_of({fmt::format(R"(TagDispatch(excludes=("{}")))", kTag)});
  return ebnf.shared("tagless text", [&] {
    std::vector<Phrase> rules(kTag.size());  // by how much of the tag has just been written
    for (Phrase& rule : rules) rule = ebnf.declare();
    for (std::size_t done = 0; done < kTag.size(); ++done) {
      std::vector<Phrase> choices{"", literal("/") + rules[1], fmt::format("[^/{}]", kTag[done]) + rules[0]};
      if (done > 0 && done + 1 < kTag.size())
        choices.push_back(literal(kTag.substr(done, 1)) + rules[done + 1]);
      ebnf.define(rules[done], std::move(choices), kAfterRawText);
    }
    return rules.front();
  });
}

// At least `least` characters, and then the rest.
Phrase raw_text(Ebnf& ebnf, std::int64_t least, const Phrase& rest) {
  if (least == 0) return rest;
  return ebnf.shared(fmt::format("raw text {} {}", least, rest.ebnf), [&] {
    if (least == 1) return ebnf.any_of({"[^]" + rest});
    return ebnf.any_of(
        {"[^<]" + raw_text(ebnf, least - 1, rest), R"("<" [^</])" + raw_text(ebnf, least - 2, rest)});
  });
}

Phrase raw_string(Ebnf& ebnf, const StringLimits& limits) {
  if (!limits.patterns.empty()) return matching_text(ebnf, Spelling::raw, limits);
  const Phrase rest = tagless_text(ebnf, limits.most < kUnlimited);
  Phrase text =
      ebnf.within_budget(raw_text(ebnf, std::min(limits.least, kLongestRawLead), rest), limits.most);
  // Counting shuts out <, which a long text may well need.
  if (limits.most > kLongestCountedMatch) return text;
  if (limits.least > kLongestRawLead) ebnf.lift_budgets_to_count();
  return ebnf.unless_counting(text, fmt::format("[^<]{{{},{}}}", limits.least, limits.most));
}

Phrase json_string(Ebnf& ebnf, const StringLimits& limits) {
  const Phrase quote = literal("\"");
  if (!limits.patterns.empty()) return quote + matching_text(ebnf, Spelling::json, limits) + quote;
  // XGrammar counts only a negated class, and only where it sees what follows.
  const Phrase counted =
      quote + fmt::format(R"([^"\\\u0000-\u001f]{{{},{}}})", limits.least, limits.most) + quote;
  if (limits.least > kLongestJsonLead) {
    ebnf.lift_budgets_to_count();
    return ebnf.any_of({counted});
  }
  const Phrase text = quote + ebnf.within_budget(json_text(ebnf, limits.least), limits.most) + quote;
  return limits.most < kUnlimited ? ebnf.unless_counting(text, counted) : text;
}

}  // namespace

Phrase string_phrase(Ebnf& ebnf, Spelling spelling, const StringLimits& limits) {
  if (limits.least > limits.most) return ebnf.any_of({});
  std::string key = fmt::format("string {} {} {}", static_cast<int>(spelling), limits.least, limits.most);
  for (const std::string_view pattern : limits.patterns)
    key += fmt::format(" {}:{}", pattern.size(), pattern);
  return ebnf.shared(key,
                     [&] { return (spelling == Spelling::json ? json_string : raw_string)(ebnf, limits); });
}

std::optional<std::string_view> format_pattern(std::string_view format) {
  static const auto patterns = [] {
    const std::string leap_year = R"([12]\d(0[48]|[2468][048]|[13579][26])|2000)";
    const std::string date = R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
                             R"(|(0[13578]|1[02])-31)|()" +
                             leap_year + ")-02-29)";
    const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
    const std::string time = clock + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + clock + ")";
    const std::string host = R"(([a-z0-9]+(-[a-z0-9]+)*\.)+[a-z]{2,})";
    const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-F]{2})*)";
    std::map<std::string_view, std::string> whole = {
        {"date", date},
        {"time", time},
        {"date-time", date + "T" + time},
        {"duration",
         R"(P(\d{1,4}[YMWD]|(\d{1,4}D)?T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S)))"},
        {"email", R"([\w+-]+(\.[\w+-]+)*@)" + host},
        {"hostname", host},
        {"ipv4", "(" + byte + R"(\.){3})" + byte},
        {"ipv6", "([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}"},
        {"uri", "[a-z][a-z0-9+.-]*://(" + host + R"(|localhost)(:[1-9]\d{0,3})?([/?])" + path + ")?(#" +
                    path + ")?"},
        {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"},
    };
    for (auto& [name, pattern] : whole) pattern = fmt::format("^{}$", pattern);
    return whole;
  }();
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::nullopt : std::optional<std::string_view>(found->second);
}

}  // namespace ratoon
