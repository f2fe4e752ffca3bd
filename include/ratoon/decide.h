#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ratoon/decision.h"
#include "ratoon/error.h"
#include "ratoon/options.h"
#include "ratoon/workflow.h"

namespace ratoon {

enum class DecideMode {
  parallel,     ///< Compute the prompts' common prefix once.
  independent,  ///< Compute each prompt whole, in a pass of its own.
};

enum class SharedAttention {
  automatic,  ///< The fastest way, which is to share.
  off,        ///< Give each branch a copy of the prefix, in padded batches.
  on,         ///< Every branch reads one physical prefix.
};

/// How the context, the question and its options are laid out for the model.
enum class PromptFormat {
  delimited,  ///< The context between tags, then the question under plain headings.
  readable,   ///< All under plain headings.
  json,       ///< As one JSON object.
};

/// Which comes first in a prompt, and so which part many prompts share.
enum class PromptLayout {
  context_first,    ///< All questions share the context.
  questions_first,  ///< All rows of a file share each question and its options.
};

/// What the model is asked to say. For a noul it is always "true" or "false".
enum class AnswerEncoding {
  letters,    ///< The option's letter, or its two letters when there are more than 26.
  labels,     ///< The option's label, of however many tokens.
  automatic,  ///< Letters for up to 26 options. For more, as much of each label as tells it from the others.
};

/// Corrections to one workflow's probabilities on one model, as `ratoon calibrate` fits them.
class Calibration;

/// Reads a calibration file. Throws InputError.
std::shared_ptr<const Calibration> load_calibration(const std::filesystem::path& path);

/// How one request is computed.
struct DecideOptions {
  DecideMode mode = DecideMode::parallel;
  SharedAttention shared_attention = SharedAttention::automatic;
  /// Branches in one batch, at most. 0 means all that fit, or 8 with shared attention off.
  int branch_batch_size = 0;
  bool specialize_short = true;  ///< Use the smaller query tile for branches of 16 tokens or fewer.
  bool length_aware = true;      ///< Batch similar lengths together when that saves 10% of padded tokens.
  double temperature = 1;        ///< Divides the logits. From 1e-6 to 1e6.
  bool label_mass = false;       ///< Also report how much probability fell on the allowed answers.

  PromptFormat prompt_format = PromptFormat::delimited;
  AnswerEncoding answer_encoding = AnswerEncoding::automatic;
  int max_label_tokens = 64;  ///< Of one allowed answer.
  int max_input_tokens = 0;   ///< Of one question's whole prompt. 0 means the engine's context.
  bool show_prompts = false;  ///< Add each question's tokens to the metadata.

  PromptLayout layout = PromptLayout::context_first;
  bool debias = false;    ///< Average each answer over rotations of its options, forwards and backwards.
  int max_rotations = 8;  ///< Of one question. With more options than this, the rotations are evenly spaced.
  /// One that was made for another model, question or prompt is an InputError.
  std::shared_ptr<const Calibration> calibration;
};

/// What becomes of one among many contexts if it is too long.
enum class LongContexts {
  refuse,    ///< It gets an error.
  truncate,  ///< Its start is kept.
};

/// The result for one among many contexts.
struct Outcome {
  Decision decision;  ///< Has no metadata, and after an error no answers.
  std::string error;  ///< Empty if the context was answered.
  bool truncated = false;
};

/// A language model that answers typed questions with probabilities, without generating text.
///
///     auto engine = DecisionEngine::from_pretrained("Qwen/Qwen2.5-1.5B-Instruct");
///     auto decision = engine.decide(Workflow::load("refund.json"), {.context = "I was charged twice."});
///     std::cout << decision.answer("team").choice();
class DecisionEngine {
 public:
  /// Loads a checkpoint folder, or a Hugging Face id through the hub cache.
  static DecisionEngine from_pretrained(const std::string& model, const EngineOptions& engine = {},
                                        const CheckpointOptions& checkpoint = {});

  DecisionEngine(DecisionEngine&&) noexcept;
  DecisionEngine& operator=(DecisionEngine&&) noexcept;
  ~DecisionEngine();

  /// Answers every question of the workflow. Threads may share an engine: their requests take turns.
  /// Throws InputError for a request that breaks a rule or is too long. Input is never cut.
  Decision decide(const Workflow& workflow, const DecideRequest& request, const DecideOptions& options = {});

  /// Answers the workflow for each context, in their order. They share passes, and what their prompts start
  /// with is computed once. A bad context gets an error of its own, and the others go on.
  std::vector<Outcome> decide_many(const Workflow& workflow, std::span<const std::string> contexts,
                                   const DecideOptions& options = {},
                                   LongContexts long_contexts = LongContexts::refuse);

  /// The most tokens that one question's prompt can have.
  int max_context() const;

 private:
  struct Impl;
  explicit DecisionEngine(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace ratoon
