// evaluate_probe RUN NUMBERS
// Evaluates the labelled run that the JSON file RUN describes, or calibrates if it has a "held_out" share.
// NUMBERS holds the probabilities of its observations in turn, as doubles. Names and texts are arrays of
// bytes.

#include <iostream>

#include "core/files.h"
#include "evaluate/evaluation.h"

namespace {

using ratoon::Json;

std::string from_bytes(const Json& bytes) {
  const std::vector<unsigned char> values = bytes;
  return {values.begin(), values.end()};
}

ratoon::LabelledRun read_run(const Json& input, const ratoon::Workflow& workflow, std::string_view numbers) {
  const std::string name = from_bytes(input.at("name"));
  ratoon::LabelledRun run{name, name, name, "uncalibrated_answer_token_probabilities", workflow.questions()};
  run.bad_rows = input.at("bad_rows");
  for (const Json& row : input.at("rows")) run.rows.push_back({row.at(0), from_bytes(row.at(1)), row.at(2)});
  for (const ratoon::Question& question : run.questions) {
    auto& observations = run.observations.emplace_back();
    for (const Json& pair : input.at("observations").at(question.name())) {
      std::vector<double> probabilities(question.options().size());
      numbers.remove_prefix(
          numbers.copy(reinterpret_cast<char*>(probabilities.data()), probabilities.size() * sizeof(double)));
      observations.push_back({pair.at(0), pair.at(1), std::move(probabilities)});
    }
  }
  return run;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  const Json input = ratoon::read_json(arguments.at(1));
  const auto workflow = ratoon::Workflow::parse(input.at("workflow").dump());
  const ratoon::LabelledRun run = read_run(input, workflow, ratoon::read_bytes(arguments.at(2)));
  const double target_error = input.at("target_error");

  ratoon::Fitted result;
  if (input.contains("held_out")) {
    result = ratoon::calibrate(run, target_error, input.at("held_out"));
  } else if (input.contains("thresholds")) {
    ratoon::Calibration calibration{.workflow = workflow, .target_error = target_error};
    for (const Json& threshold : input.at("thresholds")) {
      ratoon::Correction& correction = calibration.corrections.emplace_back();
      if (!threshold.is_null()) correction.threshold = threshold.get<double>();
    }
    result.held_out = ratoon::evaluate(run, target_error, &calibration);
  } else {
    result.held_out = ratoon::evaluate(run, target_error, nullptr);
  }

  const auto& [json, text, html] = result.held_out;
  Json output = {{"json", json}, {"text", text}, {"html", html}, {"corrections", Json::array()}};
  for (const auto& [temperature, biases, threshold] : result.corrections) {
    output["corrections"].push_back({{"temperature", temperature},
                                     {"biases", biases},
                                     {"threshold", threshold ? Json(*threshold) : Json()}});
  }
  std::cout << output << '\n';
} catch (const ratoon::InputError& error) {
  std::cerr << error.what() << '\n';
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
