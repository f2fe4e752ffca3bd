#include "policy/fast_family.h"

#include <algorithm>

#include "chat/decoder.h"
#include "core/convert.h"
#include "core/error.h"

namespace ratoon {
namespace {

// "Action: ", the codec's tokens, and "|".
struct ActionText {
  std::vector<Token> opening;
  Token closing;
  Token first_code;  // the codec's tokens count down from this one
  FastCodec codec;

  // The trainers make zeros of a bad reply, or pad it. That is no "hold still", but the middle of each range.
  std::vector<float> chunk_of(std::span<const Token> reply, const PiConfig& c) const try {
    if (std::ranges::mismatch(opening, reply).in1 != opening.end())
      fail<Error>(R"(they do not start with "Action: ")");
    if (reply.back() != closing) fail<Error>(R"(they do not end with "|" within {} tokens)", reply.size());
    std::vector<Token> codes;
    for (const Token token : reply.first(reply.size() - 1).subspan(opening.size()))
      codes.push_back(first_code - token);
    return codec.decode(codes, c.chunk_length, c.action_width);
  } catch (const Error& error) {
    fail<Error>(
        "the policy's action tokens are malformed: {}; check its tokenizer, action tokenizer, chunk length "
        "and any max_decoding_steps, and that the observation is like those of training",
        error.what());
  }
};

class FastModel final : public PolicyModel {
 public:
  FastModel(const PiConfig& config, const ReplyShape& reply, ActionText text, const Weights& weights,
            const EngineOptions& options)
      : c_(config),
        text_(std::move(text)),
        greedy_{.max_tokens = reply.max_tokens,
                .draft_tokens = 0,
                .sampling = {.temperature = 0},
                .end_tokens = std::vector{text_.closing}},
        host_(*paligemma(config, reply), weights, options) {
    if (options.warm_up && host_.shared()->engine.device().is_gpu()) warm_up();
  }

  Device& device() override { return host_.shared()->engine.device(); }
  EngineStatus status() const override { return host_.status(); }

  std::vector<float> infer(const PolicyInput& input, const FlowPath& /*path*/, PolicyTrace* trace) override {
    const Turn turn(*host_.shared());
    SessionState session(host_.shared());
    read_observation(session, input, c_);
    Decoder decoder(session, greedy_, {});
    do {
      if (trace != nullptr) trace_step(session, *trace);
    } while (decoder.step());
    return text_.chunk_of(decoder.reply().tokens, c_);
  }

 private:
  void trace_step(const SessionState& session, PolicyTrace& trace) {
    std::vector<float> features(c_.language.width);
    convert(session.final_state.data(), device().dtype(), features.data(), DType::float32, features.size());
    std::ranges::copy(features, std::back_inserter(trace.stages["features"]));
    LogitReader& logits = session.host->engine.logits();
    std::ranges::copy(logits.vocabulary(logits.restore(session.final_state)),
                      std::back_inserter(trace.stages["logits"]));
  }

  // The engine's own warming up shows no views.
  void warm_up() {
    const Turn turn(*host_.shared());
    for (int views = c_.min_views; views <= c_.max_views; ++views) {
      const PolicyInput blank{
          views, Unfilled<float>(std::size_t{3} * views * c_.vision.side * c_.vision.side, 0), {0}};
      const auto read = [&] {
        SessionState session(host_.shared());
        read_observation(session, blank, c_);
      };
      read();
      host_.shared()->engine.device().tune(views * c_.vision.patches(), read);
    }
  }

  PiConfig c_;
  ActionText text_;
  DecodeOptions greedy_;
  Host host_;
};

class FastFamily final : public PolicyFamily {
 public:
  FastFamily(const PiConfig& config, const ReplyShape& reply, ActionText text)
      : c_(config), reply_(reply), text_(std::move(text)) {}

  PolicyShape shape() const override {
    return {.chunk_length = c_.chunk_length, .image_side = c_.vision.side};
  }

  FlowPath path(const InferOptions& options, const Processor& /*processor*/,
                const ObservationView& /*observation*/) const override {
    if (!options.noise.empty()) fail("noise: this policy starts from no noise");
    if (options.continuation) fail("previous_actions: Pi0-FAST has no real-time chunking");
    return {};
  }

  std::unique_ptr<PolicyModel> load(const Weights& weights, const EngineOptions& options) const override {
    return std::make_unique<FastModel>(c_, reply_, text_, weights, options);
  }

 private:
  PiConfig c_;
  ReplyShape reply_;
  ActionText text_;
};

}  // namespace

std::shared_ptr<const PolicyFamily> fast_family(const Recipe& recipe, const PieceTokenizer& tokenizer,
                                                FastCodec codec) {
  const std::vector<Token> closing = tokenizer.encode("|");
  if (closing.size() != 1) fail(R"(tokenizer: has no one token for "|"; it must be PaliGemma's)");
  ActionText text{tokenizer.encode("Action: "), closing[0],
                  tokenizer.size() - 1 - recipe.fast->skipped_tokens, std::move(codec)};
  if (text.codec.size() > text.first_code + 1) {
    fail("action_tokenizer: has {} tokens, but the tokenizer has room for {}", text.codec.size(),
         std::max(text.first_code + 1, 0));
  }
  return std::make_shared<FastFamily>(recipe.config, recipe.fast->reply, std::move(text));
}

void read_observation(SessionState& session, const PolicyInput& input, const PiConfig& config) {
  Engine& engine = session.host->engine;
  session.tokens.assign(std::size_t{1} * input.views * config.vision.patches(), 0);
  session.tokens.insert(session.tokens.end(), input.tokens.begin(), input.tokens.end());
  Pass pass = engine.new_pass();
  pass.show(input.pixels, input.views);
  pass.add(session.sequence, session.tokens, {.outputs = 1});
  session.final_state = engine.fetch(engine.run(pass).states, 0);
}

}  // namespace ratoon
