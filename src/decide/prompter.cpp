#include "decide/prompter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "decide/stopwatch.h"
#include "decide/wording.h"
#include "pretrained/pretrained.h"

namespace ratoon {
namespace {

// An empty `system` leaves that message out.
Prompt render_chat(const ChatTemplate& chat_template, std::string_view system, std::string_view user) {
  Json variables = {{"messages", Json::array()}, {"add_generation_prompt", true}, {"enable_thinking", false}};
  if (!system.empty()) variables["messages"].push_back({{"role", "system"}, {"content", system}});
  variables["messages"].push_back({{"role", "user"}, {"content", user}});
  return chat_template.render(variables);
}

// Some templates refuse a system message, and some drop it without a word.
bool has_system_role(const ChatTemplate& chat_template) {
  try {
    return render_chat(chat_template, system_message(), "?").text.find(system_message()) != std::string::npos;
  } catch (const InputError&) {
    return false;
  }
}

void check_ranges(const DecideOptions& options) {
  const Field field("DecideOptions");
  const auto require_at_least = [&](std::string_view name, int value, int least) {
    if (value < least) field[name].reject("must be at least {}, got {}", least, value);
  };
  require_at_least("branch_batch_size", options.branch_batch_size, 0);
  require_at_least("max_input_tokens", options.max_input_tokens, 0);
  require_at_least("max_label_tokens", options.max_label_tokens, 1);
  if (std::isnan(options.temperature) || options.temperature < 1e-6 || options.temperature > 1e6) {
    field["temperature"].reject("must be from 1e-6 to 1e6, got {}", options.temperature);
  }
}

void check_vocabulary(const ScoringTask& task, int vocab_size) {
  ratoon::check_vocabulary(task.prompt, vocab_size);
  for (const std::vector<Token>& tokens : task.candidates) ratoon::check_vocabulary(tokens, vocab_size);
}

void check_length(const Query& query, std::size_t index, const ScoringTask& task,
                  const DecideOptions& options, int max_context) {
  const bool capped = options.max_input_tokens > 0 && options.max_input_tokens < max_context;
  const int limit = capped ? options.max_input_tokens : max_context;
  // An answer's last token is predicted but never read.
  const std::size_t answer = std::ranges::max(task.candidates, {}, std::ranges::size).size() - 1;
  if (std::cmp_less_equal(task.prompt.size() + answer, limit)) return;
  const std::string& name = query.questions[index].name();
  const std::string message = fmt::format(
      "{}: too long: with question {} of {} the prompt has {} tokens{}, over the limit of {} ({}); "
      "input is never cut",
      Field(query.context_source)["context"].name(), excerpt(name), query.questions_source,
      task.prompt.size(), answer > 0 ? fmt::format(" and its longest answer needs {} more", answer) : "",
      limit, capped ? "--max-input-tokens" : "the model's context, or --max-context");
  throw PromptTooLong(message, name, task.prompt.size() + answer, limit);
}

// How many of `tokens` every prompt starts with, its last token aside.
int shared_start(std::span<const Token> tokens, std::span<const ScoringTask> tasks) {
  for (const ScoringTask& task : tasks) {
    const auto shareable = std::span(task.prompt).first(task.prompt.size() - 1);
    tokens = {tokens.begin(), std::ranges::mismatch(tokens, shareable).in1};
  }
  return static_cast<int>(tokens.size());
}

}  // namespace

Prompter::Prompter(Tokenizer tokenizer, ChatTemplate chat_template, int vocab_size)
    : tokenizer_(std::move(tokenizer)),
      chat_template_(std::move(chat_template)),
      encoder_(tokenizer_, tokenizer_.find(chat_template_.eos_token())),
      has_system_role_(has_system_role(chat_template_)),
      vocab_size_(vocab_size) {
  constexpr std::string_view kProbe = "Does this arrive?";
  const Prompt probe = render(std::string(kProbe));
  if (probe.text.find(kProbe) == std::string::npos) {
    fail("the chat template must show the user's message, but leaves it out; give one with --chat-template");
  }
  unrelated_prompt_ = tokenizer_.encode(probe);
}

Prompt Prompter::render(const std::string& user_turn) const {
  if (has_system_role_) return render_chat(chat_template_, system_message(), user_turn);
  return render_chat(chat_template_, "", fmt::format("{}\n\n{}", system_message(), user_turn));
}

PreparedQuery Prompter::prepare(Query query, const DecideOptions& options, int max_context) const {
  const Stopwatch watch;
  check_ranges(options);
  const Field questions = Field(query.questions_source)["questions"];
  const std::string context = context_part(query.context, options.prompt_format);
  std::vector<ScoringTask> tasks;
  std::vector<Prompt> prompts;
  for (const Question& question : query.questions) {
    Candidates candidates = encoder_.encode(question, options, questions[question.name()]["criteria"]);
    prompts.push_back(render(context + question_part(question, candidates.replies, options)));
    tasks.push_back({.candidates = std::move(candidates.tokens)});
    // A context that may be far too long is measured before it is copied for every question.
    if (tasks.size() == 1 && std::cmp_greater(context.size(), max_context)) {
      check_length(query, 0, {tokenizer_.encode(prompts[0]), tasks[0].candidates}, options, max_context);
    }
  }
  // A prompt that stops short of any question shows how far the context alone settles the tokens.
  prompts.push_back(render(context + std::string(question_heading(options.prompt_format))));

  std::vector<std::vector<Token>> tokens = tokenizer_.encode_all(prompts);
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    tasks[i].prompt = std::move(tokens[i]);
    tasks[i].prompt.shrink_to_fit();
    check_vocabulary(tasks[i], vocab_size_);
  }
  PreparedQuery prepared{std::move(query), options, std::move(tasks), watch.elapsed_ms()};
  check_lengths(prepared, max_context);
  prepared.instruction_tokens = shared_start(unrelated_prompt_, prepared.tasks);
  prepared.context_tokens = shared_start(tokens.back(), prepared.tasks);
  return prepared;
}

void check_lengths(const PreparedQuery& prepared, int max_context) {
  for (std::size_t i = 0; i < prepared.tasks.size(); ++i) {
    check_length(prepared.query, i, prepared.tasks[i], prepared.options, max_context);
  }
}

}  // namespace ratoon
