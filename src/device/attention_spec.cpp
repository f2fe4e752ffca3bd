#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "core/error.h"
#include "ratoon/attention.h"

namespace ratoon {
namespace {

// Keeps every row number and every count of runs or tiles within an int.
constexpr std::int64_t kMaxRows = 1 << 26;
constexpr int kMaxHeads = 1 << 12;

void check_sizes(const std::string& name, const SiteSpec& site) {
  const auto require_positive = [&](const char* field, int value) {
    if (value < 1) fail("site \"{}\": {} must be at least 1, not {}", name, field, value);
  };
  require_positive("num_layers", site.num_layers);
  require_positive("num_q_heads", site.num_q_heads);
  require_positive("num_kv_heads", site.num_kv_heads);
  require_positive("max_q_seq", site.max_q_seq);
  require_positive("max_kv_seq", *site.max_kv_seq);
  require_positive("batch_axis", site.batch_axis);
  if (site.num_q_heads > kMaxHeads) {
    fail("site \"{}\": num_q_heads must be at most {}, not {}", name, kMaxHeads, site.num_q_heads);
  }
  if (site.num_kv_heads > site.num_q_heads) {
    fail("site \"{}\": num_kv_heads ({}) must not exceed num_q_heads ({})", name, site.num_kv_heads,
         site.num_q_heads);
  }
  if (site.num_q_heads % site.num_kv_heads != 0) {
    fail("site \"{}\": num_q_heads ({}) must be a multiple of num_kv_heads ({})", name, site.num_q_heads,
         site.num_kv_heads);
  }
  if (site.head_dim < 8 || site.head_dim > 256 || site.head_dim % 8 != 0) {
    fail("site \"{}\": head_dim must be a multiple of 8 from 8 to 256, not {}", name, site.head_dim);
  }
  const std::int64_t rows =
      std::max<std::int64_t>(std::int64_t{site.max_q_seq} * site.num_q_heads, *site.max_kv_seq);
  if (rows > kMaxRows / site.batch_axis) {
    fail(
        "site \"{}\": batch_axis times the larger of max_q_seq * num_q_heads and max_kv_seq must be at most "
        "{}",
        name, kMaxRows);
  }
}

void check_mask(const std::string& name, const SiteSpec& site) {
  if (site.sliding_window && *site.sliding_window < 0) {
    fail("site \"{}\": sliding_window must not be negative, but is {}", name, *site.sliding_window);
  }
  if (site.window_right < 0 || (site.window_right > 0 && (!site.sliding_window || site.causal))) {
    fail("site \"{}\": window_right must be 0, or positive with a sliding_window and no causal mask, not {}",
         name, site.window_right);
  }
  if (site.state_masked() && site.sliding_window) {
    fail("site \"{}\": a state-masked site cannot have a sliding_window, which could hide all state keys",
         name);
  }
  if (!std::isfinite(*site.scale) || *site.scale <= 0) {
    fail("site \"{}\": scale must be positive and finite, not {}", name, *site.scale);
  }
}

// Empty if the site has no such key.
std::string_view hint(const SiteSpec& site, const char* key) {
  const auto found = site.extra.find(key);
  return found == site.extra.end() ? std::string_view() : found->second;
}

void check_hints(const std::string& name, const SiteSpec& site) {
  const auto require_either = [&](const char* key, std::string_view one, std::string_view other) {
    const std::string_view value = hint(site, key);
    if (!site.extra.contains(key) || value == one || value == other) return;
    fail(R"(site "{}": {} must be "{}" or "{}", not "{}")", name, key, one, other, value);
  };
  require_either("kernel", "standard", "state_masked");
  require_either("kv_format", "fp8", "tq4");
  require_either("split_keys", "true", "false");
  if (hint(site, "kv_format") == "tq4" &&
      (site.head_dim < 32 || !std::has_single_bit<unsigned>(site.head_dim))) {
    fail("site \"{}\": kv_format tq4 needs a head_dim of 32, 64, 128 or 256, not {}", name, site.head_dim);
  }
}

void check_shared_kv(const std::string& name, const SiteSpec& site, const SiteSpec& owner) {
  const auto require_equal = [&](const char* field, int value, int wanted) {
    if (value == wanted) return;
    fail("site \"{}\": {} must be {}, as in its kv_site \"{}\", not {}", name, field, wanted, site.kv_site,
         value);
  };
  require_equal("num_kv_heads", site.num_kv_heads, owner.num_kv_heads);
  require_equal("head_dim", site.head_dim, owner.head_dim);
  require_equal("batch_axis", site.batch_axis, owner.batch_axis);
  require_equal("max_kv_seq", *site.max_kv_seq, *owner.max_kv_seq);
  if (hint(site, "kv_format") != hint(owner, "kv_format")) {
    fail(R"(site "{}": kv_format must be "{}", as in its kv_site "{}", not "{}")", name,
         hint(owner, "kv_format"), site.kv_site, hint(site, "kv_format"));
  }
  if (site.num_layers > owner.num_layers) {
    fail("site \"{}\": num_layers must be at most the {} of its kv_site \"{}\", not {}", name,
         owner.num_layers, site.kv_site, site.num_layers);
  }
}

}  // namespace

bool SiteSpec::state_masked() const {
  const auto kernel = extra.find("kernel");
  return kernel != extra.end() && kernel->second == "state_masked";
}

int SiteSpec::max_key_runs() const { return batch_axis * (8 * max_q_seq + max_kv_seq.value_or(max_q_seq)); }

AttentionSpec& AttentionSpec::add_site(std::string name, SiteSpec site) {
  if (name.empty()) fail("a site's name must not be empty");
  if (std::ranges::count(names_, name) > 0) fail("site \"{}\" was already added", name);
  const SiteSpec* owner = site.kv_site.empty() ? nullptr : &this->site(site.kv_site);
  if (!site.max_kv_seq) site.max_kv_seq = owner ? owner->max_kv_seq : site.max_q_seq;
  check_sizes(name, site);
  if (!site.scale) site.scale = static_cast<float>(1 / std::sqrt(site.head_dim));
  check_mask(name, site);
  check_hints(name, site);
  if (owner) check_shared_kv(name, site, *owner);
  names_.push_back(std::move(name));
  sites_.push_back(std::move(site));
  return *this;
}

const SiteSpec& AttentionSpec::site(std::string_view name) const {
  const auto found = std::ranges::find(names_, name);
  if (found == names_.end()) fail("no site \"{}\"; the sites are: {}", name, fmt::join(names_, ", "));
  return sites_[found - names_.begin()];
}

}  // namespace ratoon
