#include "evaluate/assessment.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

namespace ratoon {
namespace {

constexpr int kYesOption = 1;
constexpr std::size_t kListedRows = 10;
constexpr int kCurvePoints = 200;

// How often an option is the gold label, the answer, and both.
struct OptionCounts {
  int gold = 0, answered = 0, right = 0;

  std::optional<double> f1() const {
    if (gold + answered == 0) return std::nullopt;
    return 2.0 * right / (gold + answered);
  }
};

double macro_f1(std::span<const OptionCounts> options) {
  double total = 0;
  int seen = 0;
  for (const OptionCounts& option : options) {
    if (!option.f1()) continue;
    total += *option.f1();
    ++seen;
  }
  return total / seen;
}

// The chance that a yes is ranked above a no, a tie counting half.
std::optional<double> auroc(std::span<const LabelledAnswer> observations) {
  std::vector<double> yeses, noes;
  for (const LabelledAnswer& seen : observations) {
    (seen.gold == kYesOption ? yeses : noes).push_back(seen.probabilities[kYesOption]);
  }
  if (yeses.empty() || noes.empty()) return std::nullopt;
  std::ranges::sort(noes);
  double wins = 0;
  for (const double yes : yeses) {
    const auto [first, last] = std::equal_range(noes.begin(), noes.end(), yes);
    wins += static_cast<double>((first - noes.begin()) + (last - noes.begin())) / 2;
  }
  return wins / static_cast<double>(yeses.size() * noes.size());
}

void add_losses(Figures& figures, QuestionType type, std::span<const LabelledAnswer> observations) {
  double squares = 0, surprise = 0, distance = 0;
  for (const auto& [row, gold, probabilities] : observations) {
    double level = 0;
    for (int i = type == QuestionType::noul ? kYesOption : 0; i < std::ssize(probabilities); ++i) {
      const double miss = probabilities[i] - (i == gold ? 1 : 0);
      squares += miss * miss;
      level += i * probabilities[i];
    }
    surprise -= std::log(std::max(probabilities[gold], DBL_EPSILON));
    distance += std::abs(level - gold);
  }
  const auto rows = static_cast<double>(observations.size());
  figures.brier = squares / rows;
  figures.log_loss = surprise / rows;
  if (type == QuestionType::score) figures.mean_absolute_error = distance / rows;
}

void add_reliability(Assessment& result, std::span<const Guess> guesses) {
  const std::size_t bins = result.bins.size();
  for (const Guess& guess : guesses) {
    ConfidenceBin& bin = result.bins[std::min(static_cast<std::size_t>(guess.confidence * bins), bins - 1)];
    ++bin.rows;
    if (guess.right) ++bin.right;
    bin.total_confidence += guess.confidence;
  }
  double gap = 0;
  for (const ConfidenceBin& bin : result.bins) gap += std::abs(bin.total_confidence - bin.right);
  result.figures.calibration_error = gap / result.rows;
}

void add_automation(Assessment& result, std::span<const Cutoff> cutoffs, double target_error,
                    const Correction* applied) {
  Figures& figures = result.figures;
  const auto share = [&](const Cutoff& cutoff) { return static_cast<double>(cutoff.rows) / result.rows; };
  const std::optional<Cutoff> best = best_cutoff(cutoffs, target_error);
  figures.best_share = best ? share(*best) : 0;
  if (best) {
    figures.best_error = best->error();
    figures.best_threshold = best->threshold;
  }
  if (applied) {
    const auto fitted = applied->threshold ? cutoff_at(cutoffs, *applied->threshold) : std::nullopt;
    figures.fitted_share = fitted ? share(*fitted) : 0;
    if (fitted) figures.fitted_error = fitted->error();
  }
  for (const Cutoff& cutoff : cutoffs) {
    if (result.curve.empty() || cutoff.rows == result.rows ||
        cutoff.rows - result.curve.back().rows > result.rows / kCurvePoints) {
      result.curve.push_back(cutoff);
    }
  }
}

// The first few by a key, highest first and otherwise in the order given.
template <class Item, class Key>
std::vector<Item> highest(std::vector<Item> items, Key key) {
  std::ranges::stable_sort(items, std::greater{}, key);
  return {items.begin(), items.begin() + std::min(items.size(), kListedRows)};
}

void add_mistakes(Assessment& result, std::vector<Mistake> mistakes, std::span<const OptionCounts> options) {
  std::map<std::pair<int, int>, int> pairs;
  for (const Mistake& mistake : mistakes) ++pairs[{mistake.gold, mistake.guess.option}];
  std::vector<Confusion> confusions;
  confusions.reserve(pairs.size());
  for (const auto& [pair, rows] : pairs) {
    confusions.push_back({pair.first, pair.second, rows, options[pair.first].gold});
  }
  result.confusions = highest(std::move(confusions), &Confusion::rows);
  result.mistakes = highest(std::move(mistakes), [](const Mistake& one) { return one.guess.confidence; });
}

}  // namespace

Assessment assess(const Question& question, std::span<const LabelledAnswer> observations, double target_error,
                  const Correction* applied) {
  Assessment result{.rows = static_cast<int>(observations.size())};
  Figures& figures = result.figures;
  if (applied) figures.fitted_threshold = applied->threshold;
  if (observations.empty()) return result;

  std::vector<Guess> guesses;
  std::vector<Mistake> mistakes;
  std::vector<OptionCounts> options(question.options().size());
  for (const auto& [row, gold, probabilities] : observations) {
    const Guess& guess = guesses.emplace_back(probabilities, gold);
    ++options[gold].gold;
    ++options[guess.option].answered;
    if (guess.right) {
      ++options[gold].right;
    } else {
      mistakes.push_back({row, gold, guess});
    }
  }
  const double rows = result.rows;
  result.majority =
      static_cast<int>(std::ranges::max_element(options, {}, &OptionCounts::gold) - options.begin());
  figures.accuracy = (rows - static_cast<double>(mistakes.size())) / rows;
  figures.majority_accuracy = options[result.majority].gold / rows;
  figures.macro_f1 = macro_f1(options);
  if (question.type() == QuestionType::noul) {
    figures.auroc = auroc(observations);
    figures.yes_f1 = options[kYesOption].f1();
  }
  add_losses(figures, question.type(), observations);
  add_reliability(result, guesses);
  add_automation(result, cutoffs_of(std::move(guesses)), target_error, applied);
  add_mistakes(result, std::move(mistakes), options);
  return result;
}

}  // namespace ratoon
