#include "decide/names.h"
#include "evaluate/findings.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

Json figures_json(const Figures& figures, bool calibrated, bool is_mean) {
  Json json = Json::object();
  for (const Measure& measure : kMeasures) {
    if ((measure.needs_calibration && !calibrated) || (is_mean && measure.unit == Measure::Unit::threshold))
      continue;
    const std::optional<double>& value = figures.*measure.value;
    json[std::string(measure.key)] = value ? Json(*value) : Json();
  }
  return json;
}

Json sides_json(const Findings& findings, const Figures& before, const Figures& result, bool is_mean) {
  if (!findings.is_fit()) return figures_json(result, findings.is_calibrated(), is_mean);
  return {{"before", figures_json(before, false, is_mean)}, {"after", figures_json(result, true, is_mean)}};
}

}  // namespace

Json findings_json(const Findings& findings) {
  const LabelledRun& run = findings.run;
  Json json = {{"model", repair_utf8(run.model)},
               {"workflow", repair_utf8(run.workflow)},
               {"file", repair_utf8(run.file)},
               {"probability_status", run.probability_status},
               {"target_error", findings.target_error},
               {"rows", run.rows.size()},
               {"bad_rows", run.bad_rows}};
  if (findings.is_fit()) {
    json["fitted_rows"] = findings.fitted_rows();
    json["held_out_rows"] = *findings.held_out_rows;
  }
  json["mean"] = sides_json(findings, findings.mean(&QuestionFindings::before),
                            findings.mean(&QuestionFindings::result), true);
  for (std::size_t i = 0; i < run.questions.size(); ++i) {
    const auto& [result, before, fitted_rows, temperature] = findings.questions[i];
    Json entry = {{"type", name_of(run.questions[i].type())}, {"rows", result.rows + fitted_rows}};
    if (findings.is_fit()) {
      entry["fitted_rows"] = fitted_rows;
      entry["held_out_rows"] = result.rows;
      entry["temperature"] = temperature;
    }
    entry.update(sides_json(findings, before.figures, result.figures, false));
    json["questions"][run.questions[i].name()] = std::move(entry);
  }
  return json;
}

}  // namespace ratoon
