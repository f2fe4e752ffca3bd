#include "server/decision_setup.h"

#include "chat/chat_outline.h"
#include "decide/calibration.h"
#include "decide/prompter.h"
#include "models/architecture.h"

namespace ratoon {

DecisionSetup DecisionSetup::of(std::optional<Workflow> workflow, DecideOptions options,
                                const EngineOptions& engine) {
  const Calibration* calibration = options.calibration.get();
  if (calibration != nullptr) {
    Provenance same_model = calibration->provenance;
    same_model.settings = settings_of(engine, options);
    calibration->require_made_with(same_model);
    if (!workflow) workflow = calibration->workflow;
  }
  if (workflow) {
    for (const Question& question : workflow->questions()) {
      if (question.instructions().empty()) {
        Field(workflow->source())["questions"][question.name()]["instructions"].reject(
            "is required in a workflow that is served");
      }
      if (calibration != nullptr) calibration->correction_for(question);
    }
  }
  return {std::move(workflow), std::move(options)};
}

void DecisionSetup::check_model(const ChatOutline& outline, const EngineOptions& engine) const {
  if (!workflow) return;
  const Pretrained& checkpoint = outline.checkpoint();
  const Prompter prompter(checkpoint.tokenizer, outline.chat_template(),
                          checkpoint.architecture->vocab_size());
  const std::string& source = workflow->source();
  try {
    prompter.prepare({"", workflow->questions(), source, source}, options, checkpoint.context_bound(engine));
  } catch (const PromptTooLong& error) {
    const Field root(source);
    root["questions"][error.question].reject(
        "takes {} tokens even with no context, over the limit of {} (--max-input-tokens, --max-context or "
        "the model's context)",
        error.tokens, error.limit);
  }
  if (options.calibration)
    options.calibration->require_made_with(Provenance::of(checkpoint, engine, options));
}

}  // namespace ratoon
