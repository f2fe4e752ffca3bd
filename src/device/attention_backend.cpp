// The checks that every backend shares.
#include <algorithm>
#include <cstdint>

#include "core/error.h"
#include "ratoon/attention.h"

namespace ratoon {
namespace {

const SiteSpec& site_with_layer(const AttentionSpec& spec, std::string_view name, int layer) {
  const SiteSpec& site = spec.site(name);
  if (layer < 0 || layer >= site.num_layers) {
    fail("site \"{}\": layer must be from 0 to {}, not {}", name, site.num_layers - 1, layer);
  }
  return site;
}

void require_range(std::string_view site, const char* field, std::int64_t value, int most) {
  if (value < 1 || value > most)
    fail("site \"{}\": {} must be from 1 to {}, not {}", site, field, most, value);
}

// A mask aligns the last query with the last key, so any more queries would see nothing.
void require_enough_keys(std::string_view name, const SiteSpec& site, int queries, std::int64_t keys) {
  if ((site.causal || site.sliding_window) && queries > keys) {
    fail("site \"{}\": a causal or windowed mask needs as many keys as queries, not {} for {}", name, keys,
         queries);
  }
}

void require_inside(std::string_view site, const char* what, RowRun run, int rows) {
  if (run.first < 0 || run.count < 1 || run.count > rows - run.first) {
    fail("site \"{}\": a run of {} must be 1 or more of the slot's {} rows, not {} from row {}", site, what,
         rows, run.count, run.first);
  }
}

void check_spans(std::string_view name, const SiteSpec& site, std::span<const AttentionSpan> spans) {
  if (site.state_masked()) fail("site \"{}\" is state-masked, so it runs on lengths, not on spans", name);
  const int kv_rows = site.batch_axis * *site.max_kv_seq;
  std::vector<RowRun> queries;
  std::int64_t runs = 0;
  for (const AttentionSpan& span : spans) {
    require_inside(name, "queries", span.queries, site.batch_axis * site.max_q_seq);
    std::int64_t keys = 0;
    for (const RowRun run : span.keys) {
      require_inside(name, "keys", run, kv_rows);
      keys += run.count;
    }
    require_range(name, "a span's number of keys", keys, kv_rows);
    require_enough_keys(name, site, span.queries.count, keys);
    queries.push_back(span.queries);
    runs += std::ssize(span.keys);
  }
  if (runs > site.max_key_runs()) {
    fail("site \"{}\": a pass may list at most {} runs of keys, not {}", name, site.max_key_runs(), runs);
  }
  std::ranges::sort(queries, {}, &RowRun::first);
  for (std::size_t i = 1; i < queries.size(); ++i) {
    if (queries[i].first < queries[i - 1].first + queries[i - 1].count) {
      fail("site \"{}\": spans must not overlap, but two have query row {}", name, queries[i].first);
    }
  }
}

}  // namespace

SlotPtrs AttentionBackend::get_slot_ptrs(std::string_view site, int layer) const {
  site_with_layer(spec_, site, layer);
  return slots(site, layer);
}

void* AttentionBackend::run(std::string_view site, int layer, int q_seq, std::optional<int> kv_seq,
                            Stream stream, std::optional<int> state_nk) {
  const SiteSpec& shape = site_with_layer(spec_, site, layer);
  const int keys = kv_seq.value_or(q_seq);
  require_range(site, "q_seq", q_seq, shape.max_q_seq);
  require_range(site, "kv_seq", keys, *shape.max_kv_seq);
  require_enough_keys(site, shape, q_seq, keys);
  if (!shape.state_masked()) return attend(site, layer, q_seq, keys, keys, stream);
  if (!state_nk) fail("site \"{}\" is state-masked, so state_nk is required", site);
  require_range(site, "state_nk", *state_nk, keys);
  return attend(site, layer, q_seq, keys, *state_nk, stream);
}

void AttentionBackend::plan(std::string_view site, std::span<const AttentionSpan> spans, Stream stream) {
  check_spans(site, spec_.site(site), spans);
  plan_spans(site, spans, stream);
  planned_[std::string(site)].assign(spans.begin(), spans.end());
}

void* AttentionBackend::run(std::string_view site, int layer, std::span<const AttentionSpan> spans,
                            Stream stream) {
  site_with_layer(spec_, site, layer);
  const auto planned = planned_.find(site);
  if (planned == planned_.end() || !std::ranges::equal(planned->second, spans)) {
    fail("site \"{}\": spans must be given to plan before they are run", site);
  }
  return attend_spans(site, layer, spans, stream);
}

}  // namespace ratoon
