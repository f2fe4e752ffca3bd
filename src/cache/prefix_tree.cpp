// The tree and its rows. prefix_snapshots.cpp has what a hybrid model adds.
#include "cache/prefix_tree.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace ratoon {

PrefixTree::Node& PrefixTree::add_node(Node* parent, std::span<const Token> tokens, Sequence rows,
                                       std::list<Node>::iterator before) {
  const int end = parent == nullptr ? 0 : parent->end + rows.length();
  const auto place = nodes_.insert(before, {parent, end, {tokens.begin(), tokens.end()}, std::move(rows)});
  place->place = place;
  if (parent != nullptr) parent->children[tokens[0]] = &*place;
  return *place;
}

PrefixTree::Node& PrefixTree::split(Node& node, int count) {
  Sequence rest(rows_);
  rest.share(node.rows, count);
  node.rows.truncate(count);
  Node& upper = add_node(node.parent, std::span(node.tokens).first(count), std::exchange(node.rows, rest),
                         std::next(node.place));
  node.tokens = {node.tokens.begin() + count, node.tokens.end()};
  node.parent = &upper;
  upper.children[node.tokens[0]] = &node;
  return upper;
}

PrefixTree::Node* PrefixTree::descend(Prefix prefix) {
  const auto root = roots_.find(prefix.salt);
  if (root == roots_.end()) return nullptr;
  Node* node = root->second;
  while (node->end < prefix.length()) {
    const auto rest = prefix.tokens.subspan(node->end);
    const auto next = node->children.find(rest[0]);
    if (next == node->children.end()) break;
    node = next->second;
    const auto same = std::ranges::mismatch(rest, node->tokens).in1 - rest.begin();
    if (same < std::ssize(node->tokens)) return &split(*node, static_cast<int>(same));
  }
  return node;
}

void PrefixTree::touch(Node* node) {
  for (; node != nullptr; node = node->parent) nodes_.splice(nodes_.end(), nodes_, node->place);
}

Sequence PrefixTree::rows_to(const Node& node) const {
  std::vector<const Node*> path;
  for (const Node* step = &node; step != nullptr; step = step->parent) path.push_back(step);
  Sequence sequence(rows_);
  for (const Node* step : path | std::views::reverse) sequence.share(step->rows);
  return sequence;
}

PrefixTree::Reach PrefixTree::reach(Prefix prefix) {
  const Node* node = descend(prefix);
  if (node == nullptr) return {};
  return {node->end, states_ && !node->snapshot ? node->end - tokens_saved(*node) : node->end,
          node->end < prefix.length() && !node->children.empty()};
}

void PrefixTree::insert(Prefix prefix, Sequence& sequence) {
  if (prefix.tokens.empty()) return;
  Node* node = descend(prefix);
  if (node == nullptr) {
    node = roots_[prefix.salt] = &add_node(nullptr, {}, Sequence(rows_), nodes_.end());
    node->salt = prefix.salt;
  }
  if (node->end < prefix.length()) {
    Sequence added(rows_);
    added.share(sequence, node->end);
    node = &add_node(node, prefix.tokens.subspan(node->end), std::move(added), nodes_.end());
  }
  touch(node);
  // So a node's rows are in use only if its parent's are, and no token is held twice.
  Sequence adopted = rows_to(*node);
  adopted.state = std::move(sequence.state);
  sequence = std::move(adopted);
}

void PrefixTree::free_rows(int count) {
  for (auto node = nodes_.begin(); node != nodes_.end() && rows_.available() < count;) {
    if (!node->children.empty() || node->rows.freed_by_truncating(0) < node->rows.length()) {
      ++node;
      continue;
    }
    drop_snapshot(*node);
    node->parent != nullptr ? node->parent->children.erase(node->tokens[0]) : roots_.erase(node->salt);
    evicted_rows_ += node->rows.length();
    node = nodes_.erase(node);
  }
}

int PrefixTree::reclaimable_rows() const {
  int count = 0;
  for (const Node& node : nodes_) count += node.rows.freed_by_truncating(0);
  return count;
}

}  // namespace ratoon
