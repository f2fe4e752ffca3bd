#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ratoon/dtype.h"

namespace ratoon {

/// One shape of attention, which recurs in several layers of a model.
///
/// Q and the output are [batch_axis, max_q_seq, num_q_heads, head_dim]; K and V are
/// [batch_axis, max_kv_seq, num_kv_heads, head_dim]. Masks align the last query with the last key, so query
/// i of q_seq stands at position kv_seq - q_seq + i.
struct SiteSpec {
  int num_layers = 0;
  int num_q_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;  ///< A multiple of 8, up to 256.
  int max_q_seq = 0;
  std::optional<int> max_kv_seq;      ///< Default: max_q_seq.
  int batch_axis = 1;                 ///< Independent sequences of equal length, such as camera views.
  std::optional<int> sliding_window;  ///< How many keys before its own position a query sees.
  bool causal = false;                ///< A query sees no key after its own position.
  /// Hints for a backend. {"kernel", "state_masked"} makes `run` require `state_nk`.
  std::map<std::string, std::string> extra;
  int window_right = 0;        ///< With a sliding window, how many keys after its position a query sees.
  std::optional<float> scale;  ///< Multiplies the scores. Default: 1 / sqrt(head_dim).
  std::string kv_site;         ///< An earlier site whose K and V slots this one uses, layer for layer.
  bool share_q = false;        ///< All layers use one Q slot and one output slot.

  bool state_masked() const;
  /// The most runs of keys that the spans of one pass may list between them.
  int max_key_runs() const;
};

/// Every site of one model.
class AttentionSpec {
 public:
  /// Checks the site and fills in its defaults. Throws InputError, also for a name that is taken.
  AttentionSpec& add_site(std::string name, SiteSpec site);

  /// Throws InputError, listing the known sites, when there is none of this name.
  const SiteSpec& site(std::string_view name) const;

  /// The names, in the order in which they were added.
  const std::vector<std::string>& sites() const { return names_; }

 private:
  std::vector<std::string> names_;
  std::vector<SiteSpec> sites_;
};

/// The device memory of one layer of one site. `o` may equal `q`.
struct SlotPtrs {
  void* q = nullptr;
  void* k = nullptr;
  void* v = nullptr;
  void* o = nullptr;
};

/// Consecutive rows of a slot.
struct RowRun {
  int first = 0;
  int count = 0;

  bool operator==(const RowRun&) const = default;
};

/// Some queries of one sequence, and where that sequence's keys lie.
struct AttentionSpan {
  RowRun queries;            ///< Rows of Q, and of the output.
  std::vector<RowRun> keys;  ///< Rows of K and V, in the order of their positions.
  /// Asks for the smaller query tile, which wastes less work on a few tokens.
  bool short_tile = false;

  bool operator==(const AttentionSpan&) const = default;
};

/// A cudaStream_t; null is the default stream. The CPU ignores it, and has finished when a call returns.
using Stream = void*;

/// Computes attention for one model. A backend serves one thread at a time, and must outlive any graph
/// that captured it. To write your own, override `slots`, `attend` and `attend_spans`: arguments have been
/// checked by the time they are called.
class AttentionBackend {
 public:
  explicit AttentionBackend(AttentionSpec spec) : spec_(std::move(spec)) {}
  AttentionBackend(const AttentionBackend&) = delete;
  AttentionBackend& operator=(const AttentionBackend&) = delete;
  virtual ~AttentionBackend() = default;

  const AttentionSpec& spec() const { return spec_; }
  const std::vector<std::string>& sites() const { return spec_.sites(); }
  int head_dim(std::string_view site) const { return spec_.site(site).head_dim; }
  int num_q_heads(std::string_view site) const { return spec_.site(site).num_q_heads; }
  int num_kv_heads(std::string_view site) const { return spec_.site(site).num_kv_heads; }

  /// Where to write Q, K and V. The pointers stay the same for the backend's life.
  SlotPtrs get_slot_ptrs(std::string_view site, int layer) const;

  /// Attends the first `q_seq` rows of Q over the first `kv_seq` (default: `q_seq`) rows of K and V, in each
  /// batch entry, and returns the output. Other rows are neither read nor written. At a state-masked site
  /// the first query sees only the first `state_nk` keys; other sites ignore `state_nk`.
  void* run(std::string_view site, int layer, int q_seq, std::optional<int> kv_seq = {},
            Stream stream = nullptr, std::optional<int> state_nk = {});

  /// Checks the spans of the next pass and gives them to the device, once for all layers of a site.
  /// Spans count rows from the start of the slot, across batch entries. Not for state-masked sites.
  void plan(std::string_view site, std::span<const AttentionSpan> spans, Stream stream = nullptr);

  /// Attends each of `spans`, which must equal those last given to `plan` for this site, and returns the
  /// output.
  void* run(std::string_view site, int layer, std::span<const AttentionSpan> spans, Stream stream = nullptr);

  /// Whether a graph that captured `run` on some spans follows later calls of `plan` when it is replayed.
  virtual bool replayable() const { return false; }

 protected:
  virtual SlotPtrs slots(std::string_view site, int layer) const = 0;
  /// `state_nk` is `kv_seq` at a site that is not state-masked.
  virtual void* attend(std::string_view site, int layer, int q_seq, int kv_seq, int state_nk,
                       Stream stream) = 0;
  virtual void plan_spans(std::string_view /*site*/, std::span<const AttentionSpan> /*spans*/,
                          Stream /*stream*/) {}
  virtual void* attend_spans(std::string_view site, int layer, std::span<const AttentionSpan> spans,
                             Stream stream) = 0;

 private:
  AttentionSpec spec_;
  std::map<std::string, std::vector<AttentionSpan>, std::less<>> planned_;
};

/// Where a backend runs, and who owns its memory.
struct AttentionOptions {
  std::string device = "cpu";  ///< "cpu", "cuda" or "cuda:N".
  DType dtype = DType::float32;
  int threads = 0;  ///< On the CPU. 0 uses every core.
  /// Slots that the caller owns, by site and layer, aligned to 16 bytes. A null `o` means `q`; a site with
  /// a `kv_site` leaves `k` and `v` null. The backend allocates the slots of sites that are not named.
  std::map<std::string, std::vector<SlotPtrs>> slots;
};

/// Ratoon's own backend for a device.
std::unique_ptr<AttentionBackend> make_attention_backend(const AttentionSpec& spec,
                                                         const AttentionOptions& options = {});

}  // namespace ratoon
