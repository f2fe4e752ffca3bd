#include "cli/decide.h"

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "cli/announce.h"
#include "cli/dialogue.h"
#include "cli/flags.h"
#include "cli/input.h"
#include "cli/output.h"
#include "core/error.h"
#include "core/files.h"
#include "decide/decider.h"
#include "engine/engine.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultWorkflow = "workflow.json";

// A file's name is empty if its flag was not given.
struct Arguments {
  std::string workflow = kDefaultWorkflow;
  // At most one of these five says what to decide about; with none, the workflow's own context does.
  std::optional<std::string> context;
  std::string context_file;
  std::string request;
  std::string input;
  bool interactive = false;

  std::optional<std::string> prompt;
  std::string output;
  std::optional<bool> warmup;

  std::string model = kDefaultModel;
  CheckpointOptions checkpoint;
  EngineOptions engine;
  DecideOptions options;

  const std::string& questions_file() const { return input.empty() ? workflow : input; }
};

Workflow read_workflow(const Arguments& arguments) {
  const std::string& file = arguments.questions_file();
  if (file == kDefaultWorkflow && !fs::exists(file)) {
    fail("{}: no such file; name the file of questions with --workflow", file);
  }
  return Workflow::load(file);
}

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
  fail("nothing to decide about: give --context, --context-file, --request or --interactive");
}

// The shortest query that the workflow allows. If this is refused, so is every other.
Query shortest_query(const Workflow& workflow) {
  DecideRequest request{.context = "?"};
  for (const Question& question : workflow.questions()) {
    if (question.instructions().empty()) request.prompts.emplace(question.name(), "?");
  }
  return make_query(workflow, request, {"the shortest request"});
}

void check_output(const Arguments& arguments) {
  const fs::path output = arguments.output;
  std::error_code error;
  const fs::file_status status = fs::status(output, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    fail("--output: {} cannot be written: {}", arguments.output, error.message());
  }
  if (!output.has_filename() || fs::is_directory(status)) {
    fail(R"(--output: must name a file, but "{}" is a folder)", arguments.output);
  }
  if (!fs::is_regular_file(status)) return;
  const bool reads_standard_input = arguments.interactive || arguments.context_file == "-";
  for (const std::string& input :
       {arguments.questions_file(), arguments.request, arguments.checkpoint.chat_template,
        reads_standard_input ? "/dev/stdin" : arguments.context_file}) {
    if (fs::equivalent(output, input, error)) {
      fail("--output: {} would overwrite the input {}", arguments.output, input);
    }
  }
}

// Files are compared by identity, since a hub snapshot is a folder of links to files that lie elsewhere.
void protect_checkpoint(const std::string& output, const CheckpointFolder& folder) {
  std::error_code error;
  if (!fs::is_regular_file(output, error)) return;
  // The cache keeps all of a model's revisions two levels above each snapshot.
  const bool cached = !folder.revision.empty();
  const fs::path root = cached ? folder.path.parent_path().parent_path() : folder.path;
  for (fs::recursive_directory_iterator file(root, fs::directory_options::skip_permission_denied);
       file != fs::end(file); ++file) {
    if (!cached) file.disable_recursion_pending();
    if (fs::equivalent(output, file->path(), error)) {
      fail("--output: {} would overwrite {}, a file of the model", output, file->path().string());
    }
  }
}

// Standard output comes first, so that a full disk does not cost the result.
void deliver(const Decision& decision, const Arguments& arguments) {
  const std::string json = decision.to_json() + "\n";
  print(json);
  if (!arguments.output.empty()) write_file(arguments.output, json);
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
  check_device_flag(arguments.engine);
  if (!arguments.output.empty()) check_output(arguments);
  const Workflow workflow = read_workflow(arguments);
  Query query = arguments.interactive ? shortest_query(workflow) : read_query(arguments, workflow);

  std::optional<LineReader> input;
  if (arguments.interactive) input.emplace(kDialogueHelp);
  ModelOutline model = ModelOutline::read(arguments.model, arguments.checkpoint);
  check_context_flag(arguments.engine, model.checkpoint.architecture->max_positions());
  const CheckpointFolder folder = model.checkpoint.folder;
  protect_checkpoint(arguments.output, folder);
  const PreparedQuery prepared = model.prompter.prepare(std::move(query), arguments.options,
                                                        model.checkpoint.context_bound(arguments.engine));

  EngineOptions engine = arguments.engine;
  engine.warm_up = arguments.warmup.value_or(arguments.interactive);
  Decider decider(std::move(model), engine);
  protect_checkpoint(arguments.output, folder);  // the weights may only now have arrived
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
              name_flag("--workflow", "FILE", arguments.workflow, "The questions"),
              text_flag("--context", arguments.context, "What to decide about"),
              name_flag("--context-file", "FILE", arguments.context_file,
                        "The same, from a file; - is standard input"),
              name_flag("--request", "FILE", arguments.request,
                        "JSON with a context, messages or other instructions"),
              plain_flag("--interactive", arguments.interactive, "Load once, then type requests"),
              sign_flag("--warmup", arguments.warmup, "Load kernels and graphs first [on when interactive]"),
              text_flag("--prompt", arguments.prompt, "Other instructions, for a workflow of one question"),
              name_flag("--input", "FILE", arguments.input, "Questions and context in one file"),
          }};
}

FlagGroup output_flags(Arguments& arguments) {
  return {
      "Output",
      {
          name_flag("--output", "FILE", arguments.output, "Also write the result here"),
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
      .groups = {input_flags(*arguments), output_flags(*arguments),
                 checkpoint_flags(arguments->model, arguments->checkpoint), prompt_flags(arguments->options),
                 branch_flags(arguments->options), engine_flags(arguments->engine)},
      .exclusive = {{"--context", "--context-file", "--request", "--interactive", "--input"},
                    {"--prompt", "--request", "--interactive", "--input"},
                    {"--workflow", "--input"}},
      .run = [arguments] { run(*arguments); },
  };
}

}  // namespace ratoon
