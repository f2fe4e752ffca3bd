#include "grammar/strings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace ratoon {
namespace {

// What XGrammar spends on a state that lets most words pass, since it tries the vocabulary on each.
constexpr std::int64_t kCostPerLetter = 20;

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
  return std::ranges::any_of(set, [&](CharacterRange range) { return range.first <= code && code <= range.last; });
}

// The ways to write one character of the set. `hide_markup` keeps < from standing for itself.
std::vector<Phrase> spell(const CharacterSet& set, Spelling spelling, bool hide_markup) {
  std::vector<Phrase> ways;
  CharacterSet plain = without(set, {0xD800, 0xDFFF});
  if (hide_markup) plain = without(plain, {'<', '<'});
  if (spelling.quoted) {
    plain = without(without(without(plain, {0, 0x1F}), {'"', '"'}), {'\\', '\\'});
    if (set.size() == 1 && set[0].first == 0 && set[0].last == kAnyCharacter.last) {
      ways.emplace_back(kAnyEscape);
    } else {
      constexpr std::pair<char, const char*> kEscapes[] = {{'"', "\\\""}, {'\\', "\\\\"}, {'\n', "\\n"},
                                                           {'\r', "\\r"}, {'\t', "\\t"},  {'<', "\\u003c"}};
      for (const auto& [code, escape] : kEscapes) {
        if (has(set, code) && !has(plain, code)) ways.push_back(literal(escape));
      }
    }
  }
  std::string ranges;
  for (const auto [first, last] : plain) {
    ranges += fmt::format("\\U{:08x}-\\U{:08x}", std::uint32_t{first}, std::uint32_t{last});
  }
  if (!ranges.empty()) ways.emplace_back('[' + ranges + ']');
  return ways;
}

// A rule for each state.
Phrase follow(Ebnf& ebnf, const Automaton& automaton, Spelling spelling, bool hide_markup) {
  std::vector<Phrase> rules(automaton.states.size());
  for (Phrase& rule : rules) rule = ebnf.declare();
  for (std::size_t index = 0; index < rules.size(); ++index) {
    const Automaton::State& state = automaton.states[index];
    std::map<int, CharacterSet> by_target;
    for (const auto& [range, target] : state.edges) by_target[target].push_back(range);

    std::vector<Phrase> choices(state.accepts ? 1 : 0);
    for (const auto& [target, set] : by_target) {
      for (const Phrase& way : spell(set, spelling, hide_markup)) choices.push_back(way + rules[target]);
      for (char letter = 'a'; letter <= 'z'; ++letter) ebnf.spend(has(set, letter) ? kCostPerLetter : 0);
    }
    ebnf.define(rules[index], std::move(choices), spelling.quoted ? R"("\"" [,:}\] \n])" : R"("\n</")");
  }
  return rules.front();
}

Phrase matching_text(Ebnf& ebnf, Spelling spelling, const StringLimits& limits) {
  Automaton automaton = length_automaton(limits.least, limits.most, ebnf);
  for (const std::string_view pattern : limits.patterns) {
    automaton = intersection(automaton, search_automaton(pattern, ebnf), ebnf);
  }
  return follow(ebnf, automaton, spelling, !spelling.markup.empty());
}

Phrase free_text(Ebnf& ebnf, Spelling spelling, const StringLimits& limits) {
  const bool has_markup = !spelling.markup.empty();
  Phrase text = ebnf.shared(fmt::format("text {} {}", spelling.quoted, spelling.markup), [&] {
    return follow(ebnf, automaton_without(spelling.markup), spelling, false);
  });
  if (limits.least > 0) {
    const Phrase character = ebnf.any_of(spell({kAnyCharacter}, spelling, has_markup));
    text = ebnf.repeat(character, limits.least, limits.least) + text;
  }
  if (limits.most >= kUnlimited) return text;
  const Phrase bounded = ebnf.declare(fmt::format("max_chars={}", limits.most));
  ebnf.define(bounded, {text});
  return bounded;
}

}  // namespace

Phrase string_phrase(Ebnf& ebnf, Spelling spelling, const StringLimits& limits) {
  if (limits.least > limits.most) return ebnf.any_of({});
  std::string key = fmt::format("string {} {} {} {}", spelling.quoted, spelling.markup, limits.least, limits.most);
  for (const std::string_view pattern : limits.patterns) key += fmt::format(" {}:{}", pattern.size(), pattern);
  return ebnf.shared(key, [&] {
    const Phrase text = (limits.patterns.empty() ? free_text : matching_text)(ebnf, spelling, limits);
    return spelling.quoted ? literal("\"") + text + literal("\"") : text;
  });
}

std::optional<std::string_view> format_pattern(std::string_view format) {
  static const auto patterns = [] {
    const std::string leap_year = R"([12]\d(0[48]|[2468][048]|[13579][26])|2000)";
    const std::string date = R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
                             R"(|(0[13578]|1[02])-31)|()" + leap_year + ")-02-29)";
    const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
    const std::string time = clock + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + clock + ")";
    const std::string host = R"(([a-z0-9]+(-[a-z0-9]+)*\.)+[a-z]{2,})";
    const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-F]{2})*)";
    std::map<std::string_view, std::string> whole = {
        {"date", date},
        {"time", time},
        {"date-time", date + "T" + time},
        {"duration", R"(P(\d{1,4}[YMWD]|(\d{1,4}D)?T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S)))"},
        {"email", R"([\w+-]+(\.[\w+-]+)*@)" + host},
        {"hostname", host},
        {"ipv4", "(" + byte + R"(\.){3})" + byte},
        {"ipv6", "([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}"},
        {"uri", "[a-z][a-z0-9+.-]*://(" + host + R"(|localhost)(:[1-9]\d{0,3})?([/?])" + path + ")?(#" + path + ")?"},
        {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"},
    };
    for (auto& [name, pattern] : whole) pattern = fmt::format("^{}$", pattern);
    return whole;
  }();
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::nullopt : std::optional<std::string_view>(found->second);
}

}  // namespace ratoon
