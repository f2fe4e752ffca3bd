#include "chat/drafter.h"

namespace ratoon {

std::vector<Token> look_up_drafts(std::span<const Token> held, Token next, int count) {
  constexpr int kLongest = 4;
  const int size = static_cast<int>(held.size());
  int best_end = -1;
  int best_length = 1;
  for (int end = size - 1; end > 0 && best_length < kLongest; --end) {
    if (held[end] != next) continue;
    int length = 1;
    while (length < kLongest && length <= end && held[end - length] == held[size - length]) ++length;
    if (length <= best_length) continue;
    best_length = length;
    best_end = end;
  }
  std::vector<Token> drafts;
  // A match near the end runs on into the drafts themselves, which continues a repetition.
  for (int i = best_end + 1; best_end >= 0 && std::ssize(drafts) < count; ++i) {
    drafts.push_back(i < size ? held[i] : i == size ? next : Token{drafts[i - size - 1]});
  }
  return drafts;
}

int DraftPolicy::choose(double cost) const {
  const double acceptance = (hits_ + 1.5) / (hits_ + misses_ + 2);
  int best = 0;
  double best_rate = 1;
  double tokens = 1;
  double reached = 1;
  for (int count = 1; count <= kMaxDrafts; ++count) {
    reached *= acceptance;
    tokens += reached;
    if (const double rate = tokens / (1 + cost * count); rate > best_rate) {
      best = count;
      best_rate = rate;
    }
  }
  return best;
}

void DraftPolicy::record(int drafted, int accepted) {
  constexpr double kMemory = 0.92;
  hits_ = kMemory * hits_ + accepted;
  misses_ = kMemory * misses_ + (accepted < drafted ? 1 : 0);
}

}  // namespace ratoon
