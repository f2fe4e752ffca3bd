#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ratoon {

// A sequence in XGrammar's EBNF, and the rules that it names.
struct Phrase {
  Phrase() = default;
  // EBNF that names no rule.
  Phrase(const char* ebnf) : ebnf(ebnf) {}
  Phrase(std::string ebnf) : ebnf(std::move(ebnf)) {}

  std::string ebnf;
  std::vector<int> rules;
};

Phrase operator+(Phrase left, const Phrase& right);
// Matches exactly this UTF-8 text.
Phrase literal(std::string_view text);

// The limit of a count that has none.
constexpr std::int64_t kUnlimited = 1'000'000'000;

struct GrammarTooLarge : std::exception {};

// A grammar under construction. Any method may throw GrammarTooLarge.
class Ebnf {
 public:
  // A rule to be defined later, so that it can name itself.
  Phrase declare();
  // `follows` is EBNF for how the text after it can begin, which saves trying other tokens for every mask.
  void define(const Phrase& rule, std::vector<Phrase> choices, std::string follows = {});

  // What `make` returned for this key, the first time.
  template <class Make>
  Phrase shared(const std::string& key, Make make) {
    if (const auto known = shared_.find(key); known != shared_.end()) return known->second;
    return shared_[key] = make();
  }

  // Equal choices share one rule. No choices match nothing.
  Phrase any_of(std::vector<Phrase> choices);
  Phrase optional(const Phrase& phrase) { return any_of({"", phrase}); }
  Phrase repeat(const Phrase& phrase, std::int64_t least, std::int64_t most);

  // XGrammar has two fast ways to limit a length, and a grammar can use only one of them. A budget of
  // characters suits any phrase, but sets no minimum. Counting suits only the repeat of one character class.
  Phrase within_budget(const Phrase& phrase, std::int64_t most);
  Phrase unless_counting(const Phrase& phrase, const Phrase& if_counting);
  void lift_budgets_to_count() { counting_ = true; }

  // Counts work towards the limit. A unit is a byte of EBNF, or what takes as long to compile.
  void spend(std::int64_t units);

  // Leaves out the choices that can never be completed, since a reply must not enter them. Empty if that
  // leaves nothing.
  std::string text(const Phrase& root) const;

 private:
  struct Rule {
    std::vector<Phrase> choices;
    std::string follows;
    std::int64_t budget = kUnlimited;
    bool switches = false;  // from its first choice to its second, when counting
  };

  std::vector<bool> completable_rules() const;

  std::vector<Rule> rules_;
  std::map<std::string, Phrase> shared_;
  std::int64_t spent_ = 0;
  bool counting_ = false;
};

}  // namespace ratoon
