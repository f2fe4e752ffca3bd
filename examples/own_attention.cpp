// Runs a model on an attention backend of your own: here, the definition of causal attention on the CPU.
//   build/own_attention_example MODEL
#include <ratoon/decide.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>

namespace {

class PlainAttention final : public ratoon::AttentionBackend {
 public:
  // Ratoon's backend is kept for its slots alone.
  PlainAttention(const ratoon::AttentionSpec& spec, const ratoon::AttentionOptions& options)
      : AttentionBackend(spec), owner_(ratoon::make_attention_backend(spec, options)) {}

 private:
  ratoon::SlotPtrs slots(std::string_view site, int layer) const override {
    return owner_->get_slot_ptrs(site, layer);
  }

  void* attend(std::string_view site, int layer, int q_seq, int kv_seq, int /*state_nk*/,
               ratoon::Stream stream) override {
    return attend_spans(site, layer, {{{{0, q_seq}, {{0, kv_seq}}}}}, stream);
  }

  void* attend_spans(std::string_view name, int layer, std::span<const ratoon::AttentionSpan> spans,
                     ratoon::Stream /*stream*/) override {
    const ratoon::SlotPtrs slot = slots(name, layer);
    for (const ratoon::AttentionSpan& span : spans) {
      std::vector<int> key_rows;
      for (const ratoon::RowRun run : span.keys) {
        for (int i = 0; i < run.count; ++i) key_rows.push_back(run.first + i);
      }
      // The last query sees every key, and each one before it a key fewer.
      for (int row = span.queries.first + span.queries.count - 1; row >= span.queries.first; --row) {
        for (int head = 0; head < num_q_heads(name); ++head)
          attend_head(spec().site(name), slot, row, head, key_rows);
        key_rows.pop_back();
      }
    }
    return slot.o;
  }

  static void attend_head(const ratoon::SiteSpec& site, const ratoon::SlotPtrs& slot, int row, int head,
                          const std::vector<int>& key_rows) {
    const auto at = [&](void* data, std::size_t index) {
      return static_cast<float*>(data) + index * site.head_dim;
    };
    const int kv_head = head / (site.num_q_heads / site.num_kv_heads);
    const float* q = at(slot.q, row * site.num_q_heads + head);
    std::vector<double> weights;
    for (const int key : key_rows) {
      const float* k = at(slot.k, key * site.num_kv_heads + kv_head);
      weights.push_back(*site.scale * std::inner_product(q, q + site.head_dim, k, 0.0));
    }
    const double peak = std::ranges::max(weights);
    for (double& weight : weights) weight = std::exp(weight - peak);
    const double total = std::reduce(weights.begin(), weights.end());
    float* out = at(slot.o, row * site.num_q_heads + head);
    std::fill_n(out, site.head_dim, 0.0F);
    for (std::size_t i = 0; i < key_rows.size(); ++i) {
      const float* v = at(slot.v, key_rows[i] * site.num_kv_heads + kv_head);
      for (int d = 0; d < site.head_dim; ++d) out[d] += static_cast<float>(weights[i] / total * v[d]);
    }
  }

  std::unique_ptr<ratoon::AttentionBackend> owner_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw ratoon::InputError("usage: own_attention_example MODEL");
  ratoon::EngineOptions options{.device = "cpu", .dtype = ratoon::DType::float32};
  options.attention = [](const auto& spec, const auto& where) {
    return std::make_unique<PlainAttention>(spec, where);
  };
  auto engine = ratoon::DecisionEngine::from_pretrained(argv[1], options);
  const ratoon::Workflow workflow({ratoon::Question::noul("refund", "The customer should get a refund."),
                                   ratoon::Question::noul("angry", "The customer is angry.")});
  std::cout << engine.decide(workflow, {.context = "I was charged twice."}, {.show_prompts = true}).to_json()
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
