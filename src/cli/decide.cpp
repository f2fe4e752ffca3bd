#include "cli/decide.h"

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "cli/announce.h"
#include "cli/decide_batch.h"
#include "cli/dialogue.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/output_guard.h"
#include "cli/policy_flags.h"
#include "core/error.h"
#include "core/files.h"
#include "decide/calibration.h"
#include "decide/decider.h"
#include "engine/engine.h"

namespace ratoon {
namespace {

// A file's name is empty if its flag was not given.
struct Arguments : DecideSetup {
  // At most one of these six says what to decide about; with none, the workflow's own context does.
  std::optional<std::string> context;
  std::string context_file;
  std::string request;
  std::string input;
  bool interactive = false;
  BatchArguments batch;

  BatchOutput output;
};

Query read_query(const Arguments& arguments, const Workflow& workflow) {
  if (!arguments.request.empty()) {
    return make_query(workflow, DecideRequest::load(arguments.request), {arguments.request});
  }
  const auto query = [&](std::string context, const std::string& source) {
    return make_query(workflow, {.context = std::move(context), .prompt = arguments.prompt},
                      {.context = source, .prompts = "command line"});
  };
  if (arguments.context) return query(*arguments.context, "command line");
  if (!arguments.context_file.empty()) {
    return query(read_input(arguments.context_file), input_name(arguments.context_file));
  }
  if (workflow.context()) return query(*workflow.context(), workflow.source());
  if (!arguments.input.empty()) fail("{}: context: is required with --input", workflow.source());
  fail("nothing to decide about: give --context, --context-file, --request, --batch or --interactive");
}

// The shortest query that the workflow allows. If this is refused, so is every other.
Query shortest_query(const Workflow& workflow) {
  DecideRequest request{.context = "?"};
  for (const Question& question : workflow.questions()) {
    if (question.instructions().empty()) request.prompts.emplace(question.name(), "?");
  }
  return make_query(workflow, request, {"the shortest request"});
}

std::vector<std::string> inputs_of(const Arguments& arguments) {
  std::vector<std::string> inputs = arguments.files();
  if (!arguments.input.empty()) inputs[0] = arguments.input;
  inputs.push_back(arguments.request);
  inputs.push_back(arguments.interactive ? "-" : arguments.context_file);
  return inputs;
}

// Standard output comes first, so that a full disk does not cost the result.
void deliver(const Decision& decision, const Arguments& arguments) {
  const std::string json = decision.to_json() + "\n";
  print(json);
  if (!arguments.output.file.empty()) write_file(arguments.output.file, json);
}

// A request that is refused does not end the dialogue.
void converse(LineReader& input, Decider& decider, const Workflow& workflow, const Arguments& arguments) {
  while (const std::optional<DecideRequest> request = ask_for_request(input, workflow)) {
    std::optional<Decision> decision;
    try {
      decision = decider.decide(decider.prepare(make_query(workflow, *request), arguments.options));
    } catch (const InputError& error) {
      report(error.what());
    }
    if (decision) deliver(*decision, arguments);
  }
}

// The weights come last, so that bad input is refused without the wait for them.
void run(const Arguments& arguments) {
  if (!arguments.batch.source.file.empty()) return decide_batch(arguments, arguments.batch, arguments.output);
  const std::string& output = arguments.output.file;
  check_device_flag(arguments.engine);
  if (!output.empty()) check_output("--output", output, inputs_of(arguments));
  const Workflow workflow =
      arguments.input.empty() ? arguments.read_workflow() : Workflow::load(arguments.input);
  Query query = arguments.interactive ? shortest_query(workflow) : read_query(arguments, workflow);

  std::optional<LineReader> input;
  if (arguments.interactive) input.emplace(kDialogueHelp);
  ModelOutline model = read_language_model<ModelOutline>(arguments.model, arguments.checkpoint);
  check_context_flag(arguments.engine, model.checkpoint.architecture->max_positions());
  const CheckpointFolder folder = model.checkpoint.folder;
  protect_checkpoint("--output", output, folder);
  const PreparedQuery prepared = model.prompter.prepare(std::move(query), arguments.options,
                                                        model.checkpoint.context_bound(arguments.engine));
  if (const auto& calibration = arguments.options.calibration) {
    calibration->require_made_with(Provenance::of(model.checkpoint, arguments.engine, arguments.options));
  }

  EngineOptions engine = arguments.engine;
  engine.warm_up = arguments.warmup.value_or(arguments.interactive);
  Decider decider(std::move(model), engine);
  protect_checkpoint("--output", output, folder);  // the weights may only now have arrived
  announce(arguments.model, engine, decider.status());
  if (input) {
    converse(*input, decider, workflow, arguments);
  } else {
    deliver(decider.decide(prepared), arguments);
  }
}

FlagGroup input_flags(Arguments& arguments) {
  return {"Input",
          {
              workflow_flag(arguments),
              text_flag("--context", arguments.context, "What to decide about"),
              name_flag("--context-file", "FILE", arguments.context_file,
                        "The same, from a file; - is standard input"),
              name_flag("--request", "FILE", arguments.request,
                        "JSON with a context, messages or other instructions"),
              plain_flag("--interactive", arguments.interactive, "Load once, then type requests"),
              sign_flag("--warmup", arguments.warmup,
                        "Load kernels and graphs first [on when interactive, or for a batch]"),
              text_flag("--prompt", arguments.prompt, "Other instructions, for a workflow of one question"),
              name_flag("--input", "FILE", arguments.input, "Questions and context in one file"),
          }};
}

FlagGroup output_flags(Arguments& arguments) {
  return {
      "Output",
      {
          name_flag("--output", "FILE", arguments.output.file,
                    "Also write the result here. A batch goes only here; as a table if .csv or .tsv"),
          plain_flag("--resume", arguments.output.resume, "Continue a batch where its output stops"),
          plain_flag("--semicolons", arguments.output.semicolons,
                     "Write CSV with semicolons and decimal commas"),
          calibration_flag(arguments.options),
          plain_flag("--label-mass", arguments.options.label_mass,
                     "Report how much probability fell on the allowed answers"),
          plain_flag("--show-prompts", arguments.options.show_prompts, "Report each question's token ids"),
      }};
}

}  // namespace

Command decide_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "decide",
      .summary = "Answer a workflow's questions, with probabilities",
      .example = R"(ratoon decide --workflow examples/refund.json --context "I was charged twice.")",
      .groups = {input_flags(*arguments), batch_flags(arguments->batch), output_flags(*arguments),
                 checkpoint_flags(arguments->model, arguments->checkpoint), prompt_flags(arguments->options),
                 branch_flags(arguments->options), engine_flags(arguments->engine)},
      .exclusive = {{"--context", "--context-file", "--request", "--interactive", "--input", "--batch"},
                    {"--prompt", "--request", "--interactive", "--input"},
                    {"--workflow", "--input"},
                    {"--resume", "--sample"},
                    // A batch has one way of packing its rows, and no metadata.
                    {"--batch", "--mode"},
                    {"--batch", "--shared-attention"},
                    {"--batch", "--branch-batch-size"},
                    {"--batch", "--length-grouping"},
                    {"--batch", "--snapshot-budget-mb"},
                    {"--batch", "--show-prompts"}},
      .dependent = {{"--batch", "--column", "--truncate", "--sample", "--input-format", "--delimiter",
                     "--input-encoding", "--cache-mb", "--resume", "--semicolons"},
                    {"--debias", "--max-rotations"},
                    {"--output", "--resume"}},
      .run = [arguments] { run(*arguments); },
  };
}

}  // namespace ratoon
