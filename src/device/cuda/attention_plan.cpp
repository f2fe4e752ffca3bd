#include "device/cuda/attention_plan.h"

#include <algorithm>

#include "device/kv_format.h"
#include "device/kv_split.h"

namespace ratoon::cuda {
namespace {

int group_of(const SiteSpec& site) { return site.num_q_heads / site.num_kv_heads; }

int tile_height(const SiteSpec& site, bool short_tile) {
  return (is_quantised(site) ? kOneBlockTile : tallest_tile(site.head_dim)) / (short_tile ? 2 : 1);
}

// How many blocks can work at once on one piece of a span.
std::int64_t items(const SiteSpec& site, int tokens, int height) {
  return std::int64_t{ceil_div(tokens * group_of(site), height)} * site.num_kv_heads;
}

// Halves tiles that would leave multiprocessors idle. Below kOneBlockTile that shortens a block's work but
// little, so then each half must get a multiprocessor to itself.
int height_to_fill(int height, std::int64_t items, int multiprocessors) {
  const bool has_room = height > kOneBlockTile ? items < multiprocessors : 2 * items <= multiprocessors;
  return has_room ? height / 2 : height;
}

Mask mask_of(const SiteSpec& site, const AttentionSpan& span) {
  int keys = 0;
  for (const RowRun run : span.keys) keys += run.count;
  return Mask::of(site, span.queries.count, keys);
}

// For each span, the positions at which one piece ends and the next begins.
std::vector<std::vector<int>> cut_keys(const SiteSpec& site, std::span<const AttentionSpan> spans, int room,
                                       int multiprocessors) {
  std::vector<std::vector<int>> cuts(spans.size());
  if (room == 0) return cuts;
  std::int64_t long_items = 0;
  // Short spans take their room first, since their bits depend on it.
  for (std::size_t i = 0; i < spans.size(); ++i) {
    const Mask mask = mask_of(site, spans[i]);
    if (mask.queries > kShortSpan) {
      long_items += items(site, mask.queries, kOneBlockTile);
      continue;
    }
    for (int at = next_cut(mask.begin(0)); at < mask.keys; at = next_cut(at)) cuts[i].push_back(at);
    const int needed = (static_cast<int>(cuts[i].size()) + 1) * mask.queries;
    if (needed > room) cuts[i].clear();
    if (!cuts[i].empty()) room -= needed;
  }
  for (std::size_t i = 0; i < spans.size(); ++i) {
    const Mask mask = mask_of(site, spans[i]);
    if (mask.queries <= kShortSpan) continue;
    const int pieces = std::min(static_cast<int>(kBlocksPerMultiprocessor * multiprocessors / long_items),
                                room / mask.queries);
    if (pieces < 2) continue;
    const int begin = mask.begin(0) / kKeyBlock * kKeyBlock;
    const int step = round_up(ceil_div(mask.keys - begin, pieces), kKeyBlock);
    for (int at = begin + step; at < mask.keys; at += step) cuts[i].push_back(at);
    if (!cuts[i].empty()) room -= (static_cast<int>(cuts[i].size()) + 1) * mask.queries;
  }
  return cuts;
}

void sort_longest_first(const SiteSpec& site, std::vector<QueryTile>& tiles) {
  const int group = group_of(site);
  // Stable, so that tiles which read the same keys run together and find them in cache.
  std::ranges::stable_sort(tiles, std::greater(), [&, open = Mask::of(site)](const QueryTile& tile) {
    const Mask mask{open.left, open.right, tile.tokens, tile.keys};
    return std::int64_t{tile.height} *
           (std::min(tile.piece.end, mask.end((tile.first + tile.height) / group)) -
            std::max(tile.piece.begin, mask.begin(tile.first / group)));
  });
}

}  // namespace

std::size_t most_work_list_bytes(const SiteSpec& site, int partials) {
  // No spans have more tiles than those of one token each, at the least height.
  const std::size_t tokens = static_cast<std::size_t>(site.batch_axis) * site.max_q_seq;
  const std::size_t tiles = (tokens + partials) * ceil_div(group_of(site), tile_height(site, true) / 2);
  return sizeof(WorkHeader) + tiles * sizeof(QueryTile) + site.max_key_runs() * sizeof(KeyRun) +
         std::min<std::size_t>(tokens, partials) * sizeof(SplitToken);
}

std::vector<std::byte> work_list(const SiteSpec& site, std::span<const AttentionSpan> spans, int partials,
                                 int multiprocessors) {
  const std::vector<std::vector<int>> cuts = cut_keys(site, spans, partials, multiprocessors);
  const auto full_height = [&](std::size_t i, bool short_tile) {
    return cuts[i].empty() ? tile_height(site, short_tile) : kOneBlockTile;
  };
  std::int64_t tall_items = 0;
  for (std::size_t i = 0; i < spans.size(); ++i)
    tall_items += items(site, spans[i].queries.count, full_height(i, false)) * (std::ssize(cuts[i]) + 1);

  std::vector<QueryTile> tiles;
  std::vector<KeyRun> runs;
  std::vector<SplitToken> split_tokens;
  int partial = 0;
  for (std::size_t i = 0; i < spans.size(); ++i) {
    const auto [first_row, tokens] = spans[i].queries;
    int run = static_cast<int>(runs.size());
    int keys = 0;
    for (const RowRun rows : spans[i].keys) {
      runs.push_back({keys + rows.count, rows.first - keys});
      keys += rows.count;
    }
    const int pieces = static_cast<int>(cuts[i].size()) + 1;
    const int height = height_to_fill(full_height(i, spans[i].short_tile), tall_items, multiprocessors);
    for (int p = 0; p < pieces; ++p) {
      const Piece piece{p == 0 ? 0 : cuts[i][p - 1], p == pieces - 1 ? keys : cuts[i][p],
                        pieces > 1 ? partial + p * tokens : -1};
      while (runs[run].end <= piece.begin) ++run;
      for (int first = 0; first < tokens * group_of(site); first += height)
        tiles.push_back({runs[run], run + 1, first_row, tokens, keys, first, height, piece});
    }
    if (pieces == 1) continue;
    for (int t = 0; t < tokens; ++t) split_tokens.push_back({first_row + t, partial + t, tokens, pieces});
    partial += pieces * tokens;
  }
  sort_longest_first(site, tiles);

  const WorkHeader header{static_cast<int>(tiles.size()), static_cast<int>(split_tokens.size())};
  std::vector<std::byte> bytes;
  const auto append = [&](auto list) {
    const auto more = std::as_bytes(list);
    bytes.insert(bytes.end(), more.begin(), more.end());
  };
  append(std::span(&header, 1));
  append(std::span(tiles));
  append(std::span(split_tokens));
  append(std::span(runs));
  return bytes;
}

int height_for_lengths(const SiteSpec& site, int tokens, int multiprocessors) {
  const int tall = tile_height(site, false);
  return height_to_fill(tall, items(site, tokens, tall) * site.batch_axis, multiprocessors);
}

}  // namespace ratoon::cuda
