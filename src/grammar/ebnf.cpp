#include "grammar/ebnf.h"

#include <fmt/format.h>

#include <algorithm>

namespace ratoon {
namespace {

constexpr std::int64_t kBudget = 400'000;
// XGrammar writes out a repeat this many times before it starts to count.
constexpr std::int64_t kUnrolled = 128;

}  // namespace

Phrase operator+(Phrase left, const Phrase& right) {
  if (!left.ebnf.empty() && !right.ebnf.empty()) left.ebnf += ' ';
  left.ebnf += right.ebnf;
  left.rules.insert(left.rules.end(), right.rules.begin(), right.rules.end());
  return left;
}

Phrase literal(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\u{:04x}", int{c}) : std::string(1, c);
  }
  return quoted + '"';
}

Phrase Ebnf::declare() {
  spend(16);
  Phrase name = fmt::format("r{}", rules_.size());
  name.rules = {static_cast<int>(rules_.size())};
  rules_.emplace_back();
  return name;
}

void Ebnf::define(const Phrase& rule, std::vector<Phrase> choices, std::string follows) {
  for (const Phrase& choice : choices) spend(std::ssize(choice.ebnf));
  rules_[rule.rules.front()].choices = std::move(choices);
  rules_[rule.rules.front()].follows = std::move(follows);
}

Phrase Ebnf::any_of(std::vector<Phrase> choices) {
  std::string key;
  for (const Phrase& choice : choices) key += choice.ebnf + '\n';
  return shared(key, [&] {
    Phrase rule = declare();
    define(rule, std::move(choices));
    return rule;
  });
}

Phrase Ebnf::repeat(const Phrase& phrase, std::int64_t least, std::int64_t most) {
  if (least > most) return any_of({});
  if (most == 0) return {};
  spend(8 * std::min(most < kUnlimited ? most : least, kUnrolled));
  Phrase some = phrase;
  some.ebnf = fmt::format("({}){{{},{}}}", phrase.ebnf, std::max<std::int64_t>(least, 1),
                          most < kUnlimited ? std::to_string(most) : "");
  return least == 0 ? optional(some) : some;
}

Phrase Ebnf::within_budget(const Phrase& phrase, std::int64_t most) {
  if (most >= kUnlimited) return phrase;
  Phrase rule = declare();
  define(rule, {phrase});
  rules_.back().budget = most;
  return rule;
}

Phrase Ebnf::unless_counting(const Phrase& phrase, const Phrase& if_counting) {
  Phrase rule = declare();
  define(rule, {phrase, if_counting});
  rules_.back().switches = true;
  return rule;
}

void Ebnf::spend(std::int64_t units) {
  spent_ += units;
  if (spent_ > kBudget) throw GrammarTooLarge();
}

std::vector<bool> Ebnf::completable_rules() const {
  struct Choice {
    int rule;
    std::size_t waits_for;
  };
  std::vector<Choice> choices;
  std::vector<std::vector<std::size_t>> named_by(rules_.size());
  std::vector<int> ready;
  for (int rule = 0; rule < std::ssize(rules_); ++rule) {
    for (const Phrase& choice : rules_[rule].choices) {
      for (const int named : choice.rules) named_by[named].push_back(choices.size());
      choices.push_back({rule, choice.rules.size()});
      if (choice.rules.empty()) ready.push_back(rule);
    }
  }
  std::vector<bool> completable(rules_.size());
  while (!ready.empty()) {
    const int rule = ready.back();
    ready.pop_back();
    if (completable[rule]) continue;
    completable[rule] = true;
    for (const std::size_t choice : named_by[rule]) {
      if (--choices[choice].waits_for == 0) ready.push_back(choices[choice].rule);
    }
  }
  return completable;
}

std::string Ebnf::text(const Phrase& root) const {
  const std::vector<bool> completable = completable_rules();
  const auto can_end = [&](const Phrase& phrase) {
    return std::ranges::all_of(phrase.rules, [&](int rule) { return completable[rule]; });
  };
  if (!can_end(root)) return {};

  std::string text = "root ::= " + root.ebnf + '\n';
  for (std::size_t index = 0; index < rules_.size(); ++index) {
    if (!completable[index]) continue;
    const Rule& rule = rules_[index];
    std::vector<std::string_view> choices;
    for (const Phrase& choice : rule.choices) {
      if (can_end(choice)) choices.push_back(choice.ebnf.empty() ? std::string_view("\"\"") : choice.ebnf);
    }
    if (rule.switches) choices = {counting_ ? choices.back() : choices.front()};
    const std::string options =
        rule.budget < kUnlimited && !counting_ ? fmt::format("[max_chars={}]", rule.budget) : "";
    text += fmt::format("r{}{} ::= ({})", index, options, fmt::join(choices, " | "));
    text += rule.follows.empty() ? "\n" : " (=" + rule.follows + ")\n";
  }
  return text;
}

}  // namespace ratoon
