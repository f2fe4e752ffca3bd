#include "models/paligemma.h"

#include "models/gemma.h"
#include "models/siglip.h"

namespace ratoon {
namespace {

// Neither site is causal: the prefix sees all of itself, and a later token has nothing after it.
constexpr const char* kWholePrefix = "prefix";
constexpr const char* kOneToken = "token";

class PaliGemma final : public Model {
 public:
  PaliGemma(const PiConfig& config, const ReplyShape& reply, Loader& load, const ModelPlan& plan)
      : c_(config),
        first_position_(reply.skips_position ? -1 : 0),
        vision_(load, c_.vision, "vision", c_.max_views),
        language_(load, c_.language, "language", plan.rows, Gemma::Result::final_states),
        tokens_(load, c_.vocab, c_.language.width, /*may_be_tied=*/true, "language.embed_tokens"),
        images_(load.scratch(plan.rows, c_.language.width)),
        outputs_(load.scratch(plan.outputs, c_.language.width)),
        integers_(load.scratch(2, plan.rows, DType::float32)) {
    projector_ = load.small_matrix("projector", c_.language.width, c_.vision.width);
    norms_ = language_.fixed_norms(load);
  }

  AttentionSpec attention_spec(int kv_rows, const std::string& /*kv_format*/) const override {
    AttentionSpec spec;
    SiteSpec site = language_.site(kv_rows);
    spec.add_site(kWholePrefix, site);
    site.kv_site = kWholePrefix;
    site.max_q_seq = c_.vision.patches();
    site.extra["split_keys"] = "true";
    spec.add_site(kOneToken, site);
    vision_.add_site(spec);
    return spec;
  }

  void see(Runtime& run, std::span<const float> pixels, int views) override {
    const int image_rows = views * c_.vision.patches();
    vision_.prepare(run, pixels, views);
    run.device.linear(vision_.encode(run), projector_, images_.top(image_rows));
    // Only distances matter to a rotation, so a prefix that starts one early skips a position at its end.
    std::vector<int> integers(std::size_t{2} * integers_.cols);
    for (int row = 0; row < integers_.cols; ++row) {
      integers[row] = row < image_rows ? row : -1;
      integers[integers_.cols + row] = first_position_ + row;
    }
    run.device.upload(integers.data(), integers_.data, integers_.bytes());
  }

  void plan(Runtime& run, const PassInputs& pass) const override {
    run.attention.plan(is_prefix(pass) ? kWholePrefix : kOneToken, pass.spans, run.device.stream());
  }

  void advance(Runtime& run, const PassInputs& given) override {
    PassInputs pass = given;
    const Tensor x = language_.residual(pass.rows());
    language_.embed(run, tokens_.embedding, pass.tokens, x);
    if (is_prefix(pass)) {
      const auto list = [&](int i) { return Indices(static_cast<const int*>(integers_.at(i)), x.rows); };
      run.device.copy_rows(images_.top(x.rows), {}, x, list(0));
      pass.positions = list(1);
    }
    language_.place(run, pass);
    language_.advance(run, is_prefix(pass) ? kWholePrefix : kOneToken, pass, norms_);
  }

  Tensor read_out(Runtime& run, const PassInputs& pass) override {
    const Tensor states = outputs_.top(static_cast<int>(pass.outputs.size()));
    run.device.copy_rows(language_.final_states(pass.rows()), pass.outputs, states, {});
    return states;
  }

  const Matrix& head() const override { return tokens_.head; }

 private:
  bool is_prefix(const PassInputs& pass) const { return pass.rows() > c_.vision.patches(); }

  PiConfig c_;
  int first_position_;
  Siglip vision_;
  Gemma language_;
  TokenMatrices tokens_;
  Matrix projector_;
  OwnedTensor images_, outputs_;
  OwnedTensor integers_;  // for each row of a prefix: itself if it is an image's, and then its position
  std::vector<Modulation> norms_;
};

class PaliGemmaArchitecture final : public Architecture {
 public:
  PaliGemmaArchitecture(const PiConfig& config, const ReplyShape& reply) : c_(config), reply_(reply) {}

  int vocab_size() const override { return c_.vocab; }
  int max_positions() const override { return whole_rows() + reply_.max_tokens; }
  int whole_rows() const override { return c_.max_views * c_.vision.patches() + c_.max_tokens; }
  DType half_type() const override { return DType::bfloat16; }
  std::unique_ptr<Model> load(Loader& loader, const ModelPlan& plan) const override {
    return std::make_unique<PaliGemma>(c_, reply_, loader, plan);
  }

 private:
  PiConfig c_;
  ReplyShape reply_;
};

}  // namespace

std::shared_ptr<const Architecture> paligemma(const PiConfig& config, const ReplyShape& reply) {
  return std::make_shared<PaliGemmaArchitecture>(config, reply);
}

}  // namespace ratoon
