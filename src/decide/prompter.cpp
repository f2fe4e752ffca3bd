#include "decide/prompter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/stopwatch.h"
#include "decide/answers.h"
#include "decide/calibration.h"
#include "pretrained/pretrained.h"
#include "text/reply_tags.h"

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

std::optional<Token> end_of_answer(const Tokenizer& tokenizer, const ChatTemplate& chat_template) {
  const std::optional<Token> turn_end = tokenizer.find(tags::kTurnEnd);
  return turn_end ? turn_end : tokenizer.find(chat_template.eos_token());
}

void check_length(const Query& query, const std::string& name, const ScoringTask& task,
                  const DecideOptions& options, int max_context) {
  const int limit = token_limit(options, max_context);
  if (tokens_needed(task) <= limit) return;
  const bool capped = limit < max_context;
  const int answer = longest_candidate(task) - 1;
  const std::string message = fmt::format(
      "{}: too long: with question {} of {} the prompt has {} tokens{}, over the limit of {} ({}); "
      "input is never cut",
      Field(query.context_source)["context"].name(), excerpt(name), query.questions_source,
      task.prompt.size(), answer > 0 ? fmt::format(" and its longest answer needs {} more", answer) : "",
      limit, capped ? "--max-input-tokens" : "the model's context, or --max-context");
  throw PromptTooLong(message, name, tokens_needed(task), limit);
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
      encoder_(tokenizer_, end_of_answer(tokenizer_, chat_template_)),
      has_system_role_(has_system_role(chat_template_)),
      vocab_size_(vocab_size) {
  constexpr std::string_view kProbe = "Does this arrive?";
  const Prompt probe = render({}, kProbe);
  if (probe.text.find(kProbe) == std::string::npos) {
    fail("the chat template must show the user's message, but leaves it out; give one with --chat-template");
  }
  unrelated_prompt_ = tokenizer_.encode(probe);
}

Prompt Prompter::render(const Frame& frame, std::string_view quoted) const {
  const std::string user_turn = fmt::format("{}{}{}", frame.before, quoted, frame.after);
  Prompt prompt = has_system_role_
                      ? render_chat(chat_template_, system_message(), user_turn)
                      : render_chat(chat_template_, "", fmt::format("{}\n\n{}", system_message(), user_turn));
  prompt.append_markup(frame.reply);
  return prompt;
}

std::vector<BranchForm> Prompter::forms(std::span<const Question> questions, const std::string& source,
                                        const DecideOptions& options) const {
  check_options(options);
  std::vector<BranchForm> forms;
  for (const Question& question : questions) {
    if (options.calibration) options.calibration->correction_for(question);
    const Field criteria = Field(source)["questions"][question.name()]["criteria"];
    const int count = OptionOrder::count(question, options);
    for (int branch = 0; branch < count; ++branch) {
      const OptionOrder order(question, options, branch);
      Candidates candidates = encoder_.encode(question, order, options, criteria);
      for (const std::vector<Token>& tokens : candidates.tokens) check_vocabulary(tokens, vocab_size_);
      Frame frame = frame_question(question, order, candidates.replies, candidates.encoding, options);
      forms.push_back({question.name(), std::move(frame), std::move(candidates.tokens), candidates.encoding});
    }
  }
  return forms;
}

std::vector<std::vector<ScoringTask>> Prompter::fill(std::span<const BranchForm> forms,
                                                     std::span<const std::string> contexts,
                                                     PromptLayout layout) const {
  std::vector<std::string> quoted(contexts.size());
  std::ranges::transform(contexts, quoted.begin(), quoted_context);
  std::vector<std::vector<ScoringTask>> tasks(contexts.size(), std::vector<ScoringTask>(forms.size()));

  // A group's prompts start alike.
  const bool by_context = layout == PromptLayout::context_first;
  const std::size_t members = by_context ? forms.size() : contexts.size();
  for (std::size_t group = 0; group < (by_context ? contexts.size() : forms.size()); ++group) {
    const auto place = [&](std::size_t member) {
      return by_context ? std::pair(group, member) : std::pair(member, group);
    };
    std::vector<Prompt> prompts;
    for (std::size_t member = 0; member < members; ++member) {
      const auto [context, form] = place(member);
      prompts.push_back(render(forms[form].frame, quoted[context]));
    }
    std::vector<std::vector<Token>> tokens = tokenizer_.encode_all(prompts);
    for (std::size_t member = 0; member < members; ++member) {
      const auto [context, form] = place(member);
      tokens[member].shrink_to_fit();
      check_vocabulary(tokens[member], vocab_size_);
      tasks[context][form] = {std::move(tokens[member]), forms[form].candidates};
    }
  }
  return tasks;
}

PreparedQuery Prompter::prepare(Query query, const DecideOptions& options, int max_context) const {
  const Stopwatch watch;
  std::vector<BranchForm> branches = forms(query.questions, query.questions_source, options);
  const auto tasks_of = [&](std::span<const BranchForm> some) {
    return std::move(fill(some, {&query.context, 1}, options.layout)[0]);
  };
  // A context that may be far too long is measured before it is copied for every question.
  if (std::cmp_greater(query.context.size(), max_context)) {
    check_length(query, branches[0].question, tasks_of({branches.data(), 1})[0], options, max_context);
  }

  // A prompt that stops short of the last part shows how far the first settles the tokens.
  const bool context_first = options.layout == PromptLayout::context_first;
  if (context_first) branches.push_back({.frame = frame_no_question(options.prompt_format)});
  std::vector<ScoringTask> tasks = tasks_of(branches);
  const std::vector<Token> first_part = context_first
                                            ? std::move(tasks.back().prompt)
                                            : tokenizer_.encode(render({branches[0].frame.before}, ""));
  if (context_first) tasks.pop_back();

  PreparedQuery prepared{std::move(query), options, std::move(tasks), watch.elapsed_ms()};
  check_lengths(prepared, max_context);
  prepared.instruction_tokens = shared_start(unrelated_prompt_, prepared.tasks);
  prepared.first_part_tokens = shared_start(first_part, prepared.tasks);
  for (std::size_t i = 0; i < prepared.tasks.size(); ++i) prepared.encodings.push_back(branches[i].encoding);
  return prepared;
}

int token_limit(const DecideOptions& options, int max_context) {
  return options.max_input_tokens > 0 ? std::min(options.max_input_tokens, max_context) : max_context;
}

void check_options(const DecideOptions& options) {
  const Field field("DecideOptions");
  const auto require_at_least = [&](std::string_view name, int value, int least) {
    if (value < least) field[name].reject("must be at least {}, got {}", least, value);
  };
  require_at_least("branch_batch_size", options.branch_batch_size, 0);
  require_at_least("max_input_tokens", options.max_input_tokens, 0);
  require_at_least("max_label_tokens", options.max_label_tokens, 1);
  require_at_least("max_rotations", options.max_rotations, 1);
  if (std::isnan(options.temperature) || options.temperature < 1e-6 || options.temperature > 1e6) {
    field["temperature"].reject("must be from 1e-6 to 1e6, got {}", options.temperature);
  }
}

void check_lengths(const PreparedQuery& prepared, int max_context) {
  auto task = prepared.tasks.begin();
  for (const Question& question : prepared.query.questions) {
    for (int left = OptionOrder::count(question, prepared.options); left > 0; --left) {
      check_length(prepared.query, question.name(), *task++, prepared.options, max_context);
    }
  }
}

}  // namespace ratoon
