#include "bulk/gold.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/digest.h"
#include "text/field.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

constexpr std::size_t kShownBytes = 600;

// Labels come before descriptions, which matter most for a score's levels.
std::map<std::string, int> spellings_of(const Question& question) {
  if (question.type() == QuestionType::noul) {
    return {{"no", 0},  {"n", 0}, {"false", 0}, {"f", 0}, {"0", 0},
            {"yes", 1}, {"y", 1}, {"true", 1},  {"t", 1}, {"1", 1}};
  }
  std::map<std::string, int> all;
  for (const auto part : {&Criterion::label, &Criterion::description}) {
    std::map<std::string, int> some;
    for (int i = 0; const Criterion& option : question.options()) {
      const auto [entry, is_new] = some.emplace(folded(option.*part), i++);
      if (!is_new) entry->second = -1;
    }
    all.merge(some);
  }
  return all;
}

// A spreadsheet or a data frame may have saved 2 as 2.0 or 2,00.
std::string without_zero_fraction(const std::string& text) {
  const std::size_t point = text.find_last_not_of('0');
  const bool has_one = point > 0 && point < text.size() - 1 &&
                       text.find_first_not_of("0123456789") == point &&
                       (text[point] == '.' || text[point] == ',');
  return has_one ? text.substr(0, point) : text;
}

std::string allowed_labels(const Question& question) {
  const std::vector<Criterion>& options = question.options();
  if (question.type() == QuestionType::noul) return "yes or no, true or false, or 1 or 0";
  if (question.type() == QuestionType::score) {
    return fmt::format("a level from 0 to {}, or its description", options.size() - 1);
  }
  return fmt::format("one of the question's {} labels, such as {}", options.size(),
                     excerpt(options[0].label));
}

}  // namespace

GoldReader::GoldReader(std::vector<Question> questions) : questions_(std::move(questions)) {
  std::ranges::transform(questions_, std::back_inserter(spellings_), spellings_of);
}

std::optional<int> GoldReader::read_one(std::size_t index, const Json* cell) const {
  if (cell == nullptr || cell->is_null()) return {};
  const Question& question = questions_[index];
  const std::string text = cell->is_string() ? cell->get<std::string>() : cell->dump();
  const auto exact = std::ranges::find(question.options(), text, &Criterion::label);
  if (exact != question.options().end()) return exact - question.options().begin();
  const std::string spelling = folded(text);
  if (spelling.empty()) return {};
  for (const std::string& form : {spelling, without_zero_fraction(spelling)}) {
    const auto found = spellings_[index].find(form);
    if (found != spellings_[index].end() && found->second >= 0) return found->second;
  }
  fail("the gold label in {} must be blank or {}, got {}", excerpt(question.name()), allowed_labels(question),
       excerpt(*cell));
}

std::vector<std::optional<int>> GoldReader::read(const Json& cells) const {
  std::vector<std::optional<int>> labels(questions_.size());
  for (std::size_t i = 0; i < labels.size(); ++i)
    labels[i] = read_one(i, find_cell(cells, questions_[i].name()));
  return labels;
}

bool GoldReader::admit(BulkRow& row) const {
  try {
    return !row.error.empty() || std::ranges::any_of(read(row.cells), &std::optional<int>::has_value);
  } catch (const InputError& error) {
    row.reject(error.what());
    return true;
  }
}

void GoldReader::observe(const BulkRow& row, LabelledRun& run) const {
  if (!row.error.empty()) {
    ++run.bad_rows;
    return;
  }
  run.observations.resize(questions_.size());
  for (std::size_t i = 0; const std::optional<int> gold : read(row.cells)) {
    if (gold)
      run.observations[i].push_back({static_cast<int>(run.rows.size()), *gold, row.answers[i].probabilities});
    ++i;
  }
  std::string text(whole_characters(row.context, kShownBytes));
  if (text.size() < row.context.size()) text += "…";
  run.rows.push_back(
      {row.number, std::move(text), std::stoull(sha256_hex(row.context).substr(0, 16), nullptr, 16)});
}

}  // namespace ratoon
