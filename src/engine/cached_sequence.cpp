#include "engine/cached_sequence.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace ratoon {
namespace {

// A long prompt leaves a snapshot at the end of a chunk this often.
constexpr int kSnapshotSpacing = 1024;
// Where a prompt departs from the tree, others may too. It is worth a snapshot this far from the one before.
constexpr int kLeastFork = 16;

// The first of `marks` between the two, or else `end`.
int first_between(const std::vector<int>& marks, int begin, int end) {
  for (const int mark : marks) end = mark > begin ? std::min(end, mark) : end;
  return end;
}

}  // namespace

void check_salt(const std::string& salt) {
  constexpr std::size_t kMostSalt = 1024;
  if (salt.size() > kMostSalt) fail("cache_salt must have at most {} bytes, not {}", kMostSalt, salt.size());
}

CachedSequence::CachedSequence(Engine& engine, PrefixTree& tree, std::string salt, Marks marks, Tokens tokens,
                               int reusable)
    : sequence(engine.pool()),
      engine_(engine),
      tree_(tree),
      salt_(std::move(salt)),
      marks_(engine.states() != nullptr ? std::move(marks) : Marks()),
      reusable_(reusable) {
  const auto [matched, resumable, forks] = tree_.reach({salt_, tokens.first(reusable)});
  const int near = matched - kLeastFork;
  if (resumable <= near && first_between(marks_.likely, near, matched) == matched)
    marks_.likely.push_back(matched);
  if (resumable > near && forks) marks_.likely.push_back(resumable);
  tree_.visit({salt_, tokens}, marks_.likely);
  catch_up(tokens);
}

// Another job may have read the same tokens since the last pass.
void CachedSequence::catch_up(Tokens tokens) {
  const Prefix prefix{salt_, tokens.first(reusable_)};
  const int resumable = tree_.reach(prefix).resumable;
  if (resumable <= length()) return;
  std::optional<PrefixTree::Start> start = tree_.resume(prefix.first(resumable));
  if (!start) return;
  cached_ += resumable - length();
  last_snapshot_ = resumable;
  sequence = std::move(start->sequence);
  final_state = std::move(start->final_state);
}

bool CachedSequence::is_likely(int length) const { return std::ranges::count(marks_.likely, length) > 0; }

int CachedSequence::make_room(const Pass& pass, int count) {
  if (count <= 0) return 0;
  count = std::min(count, pass.room(sequence));
  tree_.free_rows(count);
  count = std::min(count, engine_.pool().available());
  return count > 0 && tree_.free_state(sequence.state) ? count : 0;
}

void CachedSequence::read(Round& round, Tokens tokens, bool last_output) {
  if (round.allowance(engine_, length()) > 0) catch_up(tokens);
  const int total = static_cast<int>(tokens.size());
  const int begin = length();
  const int limit = std::min(total, begin + round.allowance(engine_, begin));
  // A span ends at each mark, so that its state is stored.
  while (const int room = make_room(round.pass, limit - length())) {
    int end = first_between(marks_.likely, length(), length() + room);
    bool snapshot = is_likely(end) || (end < total && end - last_snapshot_ >= kSnapshotSpacing);
    // The span after a mark needs another state, and this one may too.
    if (const int mark = first_between(marks_.possible, length(), end + 1);
        mark <= end && tree_.free_states_cheaply(sequence.state.use_count() == 1 ? 1 : 2)) {
      end = mark;
      snapshot = true;
    }
    const bool output = engine_.has_draft_head() || (last_output && end == total);
    round.pass.add(sequence, tokens.subspan(length(), end - length()),
                   {.outputs = output ? 1 : 0, .previous = length() == begin ? &final_state : nullptr});
    stops_.push_back({end, output ? round.pass.outputs() - 1 : -1, snapshot ? sequence.state : nullptr});
    if (snapshot) last_snapshot_ = end;
  }
  round.spend(engine_, begin, length() - begin);
}

void CachedSequence::settle(const PassResults& results, Tokens tokens) {
  if (stops_.empty()) return;
  const Prefix prefix{salt_, tokens.first(length())};
  tree_.insert(prefix, sequence);
  for (Stop& stop : std::exchange(stops_, {})) {
    if (engine_.has_draft_head()) final_state = engine_.fetch(results.states, stop.output);
    if (stop.state)
      tree_.keep(prefix.first(stop.length), std::move(stop.state), final_state, is_likely(stop.length));
  }
}

void CachedSequence::leave(Tokens tokens) {
  if (!stops_.empty() || length() == 0) return;
  const Prefix prefix{salt_, tokens.first(length())};
  tree_.insert(prefix, sequence);
  tree_.visit(prefix, marks_.likely);
  if (sequence.state) tree_.keep(prefix, sequence.state, final_state, false);
}

}  // namespace ratoon
