#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "cache/sequence.h"
#include "ratoon/token.h"

namespace ratoon {

// Tokens from the start of a sequence. Each salt has a tree of its own.
struct Prefix {
  const std::string& salt;
  std::span<const Token> tokens;

  int length() const { return static_cast<int>(tokens.size()); }
  Prefix first(int count) const { return {salt, tokens.first(count)}; }
};

// Where a hybrid model's snapshots can lie.
struct StatePlaces {
  RowPool& device;
  RowPool& parked;
  std::function<void(int from, int to)> copy;
};

// What earlier requests computed, by their tokens. It is one more holder of their rows and states, and lets
// go of the least recently used when room is needed. A dense model can go on from any token, a hybrid only
// from a snapshot.
class PrefixTree {
 public:
  struct Reach {
    int matched = 0;     // tokens that the tree has
    int resumable = 0;   // of those
    bool forks = false;  // the tree goes on from the last that it has, with others
  };

  struct Start {
    Sequence sequence;
    FinalState final_state;
  };

  explicit PrefixTree(RowPool& rows, std::optional<StatePlaces> states = {})
      : rows_(rows), states_(std::move(states)) {}
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;

  Reach reach(Prefix prefix);
  // The whole prefix must be resumable. Gives nothing if its snapshot is parked and no state can be freed.
  std::optional<Start> resume(Prefix prefix);

  // Remembers the rows of a sequence of these tokens. Where the tree has some already, the sequence takes
  // those.
  void insert(Prefix prefix, Sequence& sequence);
  // Adds a snapshot at the end of a prefix that was inserted.
  void keep(Prefix prefix, State state, FinalState final_state, bool likely);
  // A request has used the prefix. Of the snapshots on the way, only those at `likely` lengths now count as
  // that.
  void visit(Prefix prefix, std::span<const int> likely);

  // Evicts until so many rows are free, or all that is left is in use.
  void free_rows(int count);
  int reclaimable_rows() const;
  // Makes a state free, if none is, and returns whether it could. `own` may lose its snapshot, which also
  // lets it be overwritten.
  bool free_state(const State& own = {});
  // Makes so many free, but only at the cost of snapshots that are worth little.
  bool free_states_cheaply(int count);

  int snapshots() const { return static_cast<int>(snapshots_.size()); }
  std::uint64_t evicted_rows() const { return evicted_rows_; }

 private:
  struct Snapshot {
    State state;
    FinalState final_state;
    bool likely = false;
    bool parked = false;
    std::uint64_t used = 0;
  };

  struct Node {
    Node* parent = nullptr;
    int end = 0;                // the length of the prefix that it ends
    std::vector<Token> tokens;  // from its parent's end on; a root has none
    Sequence rows;              // of those tokens alone
    std::map<Token, Node*> children;
    std::optional<Snapshot> snapshot;
    std::list<Node>::iterator place;
    std::string salt;  // of a root
  };

  // The last node that the prefix covers, after splitting one in which it ends or departs. Null for a new
  // salt.
  Node* descend(Prefix prefix);
  Node& add_node(Node* parent, std::span<const Token> tokens, Sequence rows,
                 std::list<Node>::iterator before);
  Node& split(Node& node, int count);
  void touch(Node* node);
  Sequence rows_to(const Node& node) const;

  static int tokens_saved(const Node& node);
  double staleness(const Node& node) const;
  Node* stalest(bool parked, const State& own = {}) const;
  void displace(Node& node);
  void drop_snapshot(Node& node);

  RowPool& rows_;
  std::optional<StatePlaces> states_;
  std::list<Node> nodes_;  // the least recently used first, which puts children before their parent
  std::map<std::string, Node*> roots_;
  std::vector<Node*> snapshots_;
  std::uint64_t clock_ = 0;  // counts visits
  std::uint64_t evicted_rows_ = 0;
};

}  // namespace ratoon
