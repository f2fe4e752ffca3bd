#include "grammar/automaton.h"

#include <algorithm>
#include <map>
#include <set>

namespace ratoon {
namespace {

// Numbers the states that can be reached from `start`. `describe(key, number)` makes the state for a key, and
// calls `number(key)` for the target of each edge.
template <class Key, class Describe>
Automaton explore(Key start, Describe describe) {
  std::vector<Key> keys{start};
  std::map<Key, int> numbers{{start, 0}};
  const auto number = [&](const Key& key) {
    const auto [known, is_new] = numbers.try_emplace(key, keys.size());
    if (is_new) keys.push_back(key);
    return known->second;
  };
  Automaton automaton;
  while (automaton.states.size() < keys.size()) {
    automaton.states.push_back(describe(Key(keys[automaton.states.size()]), number));
  }
  return automaton;
}

// The nodes that are reached from these without reading.
std::set<int> closure(const std::vector<RegexNode>& nodes, std::vector<int> waiting, bool at_start,
                      bool at_end, Ebnf& budget) {
  std::set<int> reached;
  while (!waiting.empty()) {
    const int index = waiting.back();
    waiting.pop_back();
    const RegexNode& node = nodes[index];
    const bool holds = node.anchor == RegexNode::Anchor::none ||
                       (node.anchor == RegexNode::Anchor::start ? at_start : at_end);
    if (reached.insert(index).second && node.reads.empty() && holds) {
      waiting.insert(waiting.end(), node.next.begin(), node.next.end());
    }
  }
  budget.spend(1 + std::ssize(reached) / 8);
  return reached;
}

// The texts that have a match.
Automaton search_automaton(const std::vector<RegexNode>& nodes, Ebnf& budget) {
  const int match = static_cast<int>(nodes.size()) - 1;
  const bool can_start_later = std::ranges::any_of(closure(nodes, {0}, false, true, budget), [&](int node) {
    return node == match || !nodes[node].reads.empty();
  });

  // A state stands for the nodes that its last character led to. The first has none.
  return explore(std::vector<int>{}, [&](std::vector<int> entered, const auto& number) {
    const bool at_start = entered.empty();
    if (at_start) entered = {0};
    const std::set<int> places = closure(nodes, entered, at_start, false, budget);
    if (places.contains(match)) return Automaton::State{{{kAnyCharacter, number({match})}}, true};

    // Between two cuts, all characters lead to the same nodes.
    std::set<char32_t> cuts{0, kAnyCharacter.last + 1};
    std::int64_t ranges = 0;
    for (const int place : places) {
      for (const auto [first, last] : nodes[place].reads) cuts.insert({first, last + 1});
      ranges += 1 + std::ssize(nodes[place].reads);
    }
    budget.spend(std::ssize(cuts) * (16 + ranges) / 32);

    Automaton::State state{.accepts = closure(nodes, entered, at_start, true, budget).contains(match)};
    for (auto cut = cuts.begin(); *cut <= kAnyCharacter.last; ++cut) {
      std::vector<int> next(can_start_later ? 1 : 0);
      const auto has_cut = [&](CharacterRange range) { return range.first <= *cut && *cut <= range.last; };
      for (const int place : places) {
        if (std::ranges::any_of(nodes[place].reads, has_cut)) next.push_back(nodes[place].next.front());
      }
      if (!next.empty()) state.edges.push_back({{*cut, *std::next(cut) - 1}, number(next)});
    }
    return state;
  });
}

Automaton complement(Automaton automaton) {
  const int stuck = static_cast<int>(automaton.states.size());
  automaton.states.emplace_back();
  for (Automaton::State& state : automaton.states) {
    std::vector<Automaton::Edge> edges;
    char32_t next = 0;
    for (const Automaton::Edge& edge : state.edges) {
      if (edge.range.first > next) edges.push_back({{next, edge.range.first - 1}, stuck});
      edges.push_back(edge);
      next = edge.range.last + 1;
    }
    if (next <= kAnyCharacter.last) edges.push_back({{next, kAnyCharacter.last}, stuck});
    state = {std::move(edges), !state.accepts};
  }
  return automaton;
}

Automaton intersection(const Automaton& left, const Automaton& right, Ebnf& budget) {
  return explore(std::pair(0, 0), [&](std::pair<int, int> both, const auto& number) {
    const Automaton::State& one = left.states[both.first];
    const Automaton::State& other = right.states[both.second];
    budget.spend(4 + std::ssize(one.edges) * std::ssize(other.edges) / 4);
    Automaton::State state{.accepts = one.accepts && other.accepts};
    for (const auto& [a, a_target] : one.edges) {
      for (const auto& [b, b_target] : other.edges) {
        const CharacterRange common{std::max(a.first, b.first), std::min(a.last, b.last)};
        if (common.first <= common.last) state.edges.push_back({common, number({a_target, b_target})});
      }
    }
    return state;
  });
}

}  // namespace

Automaton length_automaton(std::int64_t least, std::int64_t most, Ebnf& budget) {
  return explore(std::int64_t{0}, [&](std::int64_t length, const auto& number) {
    budget.spend(4);
    Automaton::State state{.accepts = length >= least};
    const std::int64_t next = most < kUnlimited ? length + 1 : std::min(length + 1, least);
    if (length < most) state.edges.push_back({kAnyCharacter, number(next)});
    return state;
  });
}

Automaton with_pattern(Automaton texts, std::string_view pattern, Ebnf& budget) {
  for (const auto& [nodes, negated] : parse_regex(pattern, budget)) {
    const Automaton found = search_automaton(nodes, budget);
    texts = intersection(texts, negated ? complement(found) : found, budget);
  }
  return texts;
}

}  // namespace ratoon
