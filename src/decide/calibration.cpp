#include "decide/calibration.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "core/files.h"
#include "decide/stored_format.h"
#include "decide/workflow_json.h"

namespace ratoon {
namespace {

constexpr int kCalibrationVersion = 1;

double number_within(const Json& value, const Field& field, double least, double most) {
  if (!value.is_number() || value < least || value > most) {
    field.reject("must be a number from {} to {}, got {}", least, most, excerpt(value));
  }
  return value;
}

// An entry that nothing would read is a mistake in editing the file.
template <class Items, class Name>
void require_only(const Json& json, const Field& field, const Items& items, Name name,
                  std::string_view kind) {
  field.require_object(json);
  for (const auto& entry : json.items()) {
    if (std::ranges::find(items, entry.key(), name) == items.end())
      field[entry.key()].reject("there is no such {}", kind);
  }
}

Correction parse_correction(const Json& json, const Field& field, const Question& question) {
  field.require_object(json, {"temperature", "threshold", "biases"});
  Correction correction{number_within(field.member(json, "temperature"), field["temperature"], 1e-6, 1e6)};
  const Json& biases = field.member(json, "biases");
  require_only(biases, field["biases"], question.options(), &Criterion::label, "option");
  for (const Criterion& option : question.options()) {
    const Json& bias = field["biases"].member(biases, option.label);
    correction.biases.push_back(number_within(bias, field["biases"][option.label], -1e9, 1e9));
  }
  if (const Json& threshold = field.member(json, "threshold"); !threshold.is_null()) {
    correction.threshold = number_within(threshold, field["threshold"], 0, 1);
  }
  return correction;
}

// What differs between two questions, or nothing.
std::string_view difference(const Question& a, const Question& b) {
  if (a.type() != b.type()) return "another type";
  if (a.instructions() != b.instructions()) return "other instructions";
  const auto same = [](const Criterion& x, const Criterion& y) {
    return x.label == y.label && x.description == y.description;
  };
  return std::ranges::equal(a.options(), b.options(), same) ? "" : "other options, or another order of them";
}

}  // namespace

std::vector<double> Correction::apply(std::span<const double> probabilities) const {
  std::vector<double> values(probabilities.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = std::log(std::max(probabilities[i], DBL_MIN)) / temperature + biases[i];
  }
  const double peak = std::ranges::max(values);
  for (double& value : values) value = std::exp(value - peak);
  const double total = std::accumulate(values.begin(), values.end(), 0.0);
  for (double& value : values) value /= total;
  return values;
}

void Correction::correct(Answer& answer) const {
  answer.probabilities = apply(answer.probabilities);
  answer.needs_review = !threshold || answer.probabilities[answer.selected()] < *threshold;
}

Calibration Calibration::parse(std::string_view text, const std::string& source) {
  const Field root(source);
  const Json file = parse_json(text, source);
  check_stored_format(file, root, kCalibrationFormat, kCalibrationVersion);
  Calibration calibration{
      .provenance = Provenance::parse(root.member(file, "made_with"), root["made_with"]),
      .workflow = Workflow::parse(text, source),
      .target_error = number_within(root.member(file, "target_error"), root["target_error"], 0, 1),
      .input_digest = root["input_digest"].string(root.member(file, "input_digest")),
      .columns = strings_at(file, root, "columns")};
  const Json& corrections = root.member(file, "corrections");
  const Field all = root["corrections"];
  require_only(corrections, all, calibration.workflow.questions(), &Question::name, "question");
  for (const Question& question : calibration.workflow.questions()) {
    calibration.corrections.push_back(
        parse_correction(all.member(corrections, question.name()), all[question.name()], question));
  }
  return calibration;
}

std::string Calibration::to_json() const {
  Json file = {{"format", kCalibrationFormat},
               {"version", kCalibrationVersion},
               {"made_with", provenance.to_json()},
               {"target_error", target_error},
               {"input_digest", input_digest},
               {"columns", columns},
               {"questions", questions_json(workflow.questions())}};
  for (std::size_t i = 0; i < corrections.size(); ++i) {
    const Question& question = workflow.questions()[i];
    const auto& [temperature, biases, threshold] = corrections[i];
    Json& entry = file["corrections"][question.name()];
    entry = {{"temperature", temperature}, {"threshold", threshold ? Json(*threshold) : Json()}};
    for (std::size_t j = 0; j < biases.size(); ++j) entry["biases"][question.options()[j].label] = biases[j];
  }
  return file.dump(2) + "\n";
}

const Correction& Calibration::correction_for(const Question& question) const {
  const std::vector<Question>& known = workflow.questions();
  const auto is_same = [&](const Question& other) { return difference(question, other).empty(); };
  const auto named = std::ranges::find(known, question.name(), &Question::name);
  const auto found = named != known.end() && is_same(*named) ? named : std::ranges::find_if(known, is_same);
  if (found != known.end()) return corrections[found - known.begin()];
  if (named == known.end()) {
    fail("{}: was made for another workflow, which has no question {}", source(), excerpt(question.name()));
  }
  fail("{}: was made for another workflow, whose question {} has {}", source(), excerpt(question.name()),
       difference(question, *named));
}

std::shared_ptr<const Calibration> load_calibration(const std::filesystem::path& path) {
  return std::make_shared<Calibration>(Calibration::parse(read_text(path), path.string()));
}

}  // namespace ratoon
