#include "bulk/row_prompter.h"

#include <algorithm>
#include <ranges>

#include "decide/answers.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

// For an option's tokens, its sum and its place in an answer.
constexpr std::size_t kBytesPerCandidate = 160;
// Two copies of the text, and at worst a token for each byte.
constexpr std::size_t kBytesPerContextByte = 6;

int most_tokens(std::span<const ScoringTask> tasks) {
  int most = 0;
  for (const ScoringTask& task : tasks) most = std::max(most, tokens_needed(task));
  return most;
}

}  // namespace

RowPrompter::RowPrompter(Prompter prompter, std::span<const Question> questions, const std::string& source,
                         const DecideOptions& options, bool truncate)
    : prompter_(std::move(prompter)),
      options_(options),
      truncate_(truncate),
      source_(source),
      forms_(prompter_.forms(questions, source, options)) {
  // One of each kind of character that a tokenizer may join to the opening quote.
  const std::vector<std::string> probes = {"a", "1", " ", "(", "\"", "."};
  const std::vector<std::vector<ScoringTask>> tasks = prompter_.fill(forms_, probes, options.layout);
  for (std::size_t form = 0; form < forms_.size(); ++form) {
    const ScoringTask& task = tasks[0][form];
    std::vector<Token>& stem = stems_.emplace_back(task.prompt);
    for (const std::vector<ScoringTask>& probe : tasks) stem.resize(common_length(stem, probe[form].prompt));
    fixed_bytes_ += task.prompt.size() * sizeof(Token) + task.candidates.size() * kBytesPerCandidate;
    if (tokens_needed(task) <= least_tokens_) continue;
    least_tokens_ = tokens_needed(task);
    longest_form_ = form;
  }
  status_ = ratoon::probability_status(tasks[0], options);
}

void RowPrompter::set_max_context(int max_context) {
  limit_ = token_limit(options_, max_context);
  if (least_tokens_ <= limit_) return;
  Field(source_)["questions"][forms_[longest_form_].question].reject(
      "too long: with the shortest context it takes {} tokens, over the limit of {}", least_tokens_, limit_);
}

std::size_t RowPrompter::bytes_of(const BulkRow& row) const {
  std::size_t bytes = fixed_bytes_ + row.context.size() * forms_.size() * kBytesPerContextByte;
  for (const Json& cell : row.cells) {
    bytes +=
        sizeof(Json) + (cell.is_string() ? cell.get_ref<const std::string&>().size() : cell.dump().size());
  }
  return bytes;
}

int RowPrompter::longest_prompt(std::string_view context) const {
  const std::string text(context);
  return most_tokens(prompter_.fill({&forms_[longest_form_], 1}, {&text, 1}, options_.layout)[0]);
}

// Keeps the longest start that fits. Doubling first spares the work of tokenising much that cannot.
void RowPrompter::cut(BulkRow& row, int limit) const {
  const auto fits = [&](std::size_t bytes) {
    return longest_prompt(whole_characters(row.context, bytes)) <= limit;
  };
  std::size_t too_many = std::max(limit, 1);
  while (too_many < row.context.size() && fits(too_many)) too_many *= 2;
  const auto sizes = std::views::iota(std::size_t{1}, std::min(too_many, row.context.size()));
  row.context.resize(
      whole_characters(row.context, std::ranges::partition_point(sizes, fits) - sizes.begin()).size());
  row.truncated = true;
}

std::vector<ScoringTask> RowPrompter::prepare_alone(BulkRow& row) const {
  // One branch is measured before the context is copied for all.
  int tokens = longest_prompt(row.context);
  for (int aim = limit_; !row.context.empty(); --aim) {
    if (tokens <= limit_) {
      std::vector<ScoringTask> tasks =
          std::move(prompter_.fill(forms_, {&row.context, 1}, options_.layout)[0]);
      tokens = most_tokens(tasks);
      if (tokens <= limit_) return tasks;
    }
    if (!truncate_) break;
    cut(row, aim);
    tokens = aim;
  }
  if (truncate_) fail("too long: the questions leave no room for its first character");
  fail("too long: its prompt has {} tokens, over the limit of {}{}", tokens, limit_,
       row.is_from_file() ? "; --truncate cuts such rows" : "");
}

std::vector<std::vector<ScoringTask>> RowPrompter::prepare(std::span<BulkRow> rows) const {
  // Rows that seem short enough are tokenised together, which shares the work on their stems.
  std::vector<std::size_t> places;
  std::vector<std::string> contexts;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!rows[i].error.empty() || std::cmp_greater(rows[i].context.size(), limit_)) continue;
    places.push_back(i);
    contexts.push_back(rows[i].context);
  }
  std::vector<std::vector<ScoringTask>> tasks(rows.size());
  try {
    std::vector<std::vector<ScoringTask>> filled = prompter_.fill(forms_, contexts, options_.layout);
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (most_tokens(filled[i]) <= limit_) tasks[places[i]] = std::move(filled[i]);
    }
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the loop below finds the row
  }

  for (std::size_t i = 0; i < rows.size(); ++i) {
    try {
      if (rows[i].error.empty() && tasks[i].empty()) tasks[i] = prepare_alone(rows[i]);
    } catch (const InputError& error) {
      rows[i].truncated = false;
      rows[i].reject(error.what());
    }
  }
  return tasks;
}

}  // namespace ratoon
