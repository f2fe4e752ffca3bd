// pi_probe FOLDER
// Runs the one inference that FOLDER/job.json describes. Prints the tokens and the actions as JSON, and
// writes each array of the trace to FOLDER/NAME.f32.

#include <filesystem>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "core/files.h"
#include "core/json.h"
#include "policy/policy_runner.h"

namespace ratoon {
namespace {

Observation job_observation(const Json& job) {
  Observation observation;
  job.at("state").get_to(observation.state);
  job.at("prompt").get_to(observation.prompt);
  for (const auto& [camera, file] : job.at("images").items()) {
    observation.images[camera] = load_image(file.get<std::string>());
  }
  return observation;
}

InferOptions job_options(const Json& job) {
  InferOptions options;
  job.at("noise").get_to(options.noise);
  if (!job.contains("continuation")) return options;
  const std::map<std::string, ChunkSchedule> schedules{{"linear", ChunkSchedule::linear},
                                                       {"exponential", ChunkSchedule::exponential},
                                                       {"ones", ChunkSchedule::ones},
                                                       {"zeros", ChunkSchedule::zeros}};
  const Json& given = job.at("continuation");
  options.continuation = Continuation{.previous_actions = given.at("previous_actions").get<Actions>(),
                                      .inference_delay = given.at("inference_delay"),
                                      .execution_horizon = given.at("execution_horizon").get<int>(),
                                      .max_guidance_weight = given.at("max_guidance_weight").get<double>(),
                                      .schedule = schedules.at(given.at("schedule"))};
  return options;
}

void write_floats(const std::filesystem::path& path, std::span<const float> values) {
  write_file(path, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
}

void run_job(const std::filesystem::path& folder) {
  const Json job = read_json(folder / "job.json");
  const PolicyOptions policy{.preset = job.value("preset", ""),
                             .tokenizer = job.value("tokenizer", ""),
                             .adapter = job.value("adapter", ""),
                             .optional_cameras = job.value("optional_cameras", std::vector<std::string>()),
                             .chunk_length = job.value("chunk_length", 0),
                             .flow_steps = job.value("steps", 0),
                             .lerobot_0_4 = job.contains("lerobot_0_4")
                                                ? std::optional(job["lerobot_0_4"].get<bool>())
                                                : std::nullopt,
                             .embodiment = job.value("embodiment", "")};
  PolicyRunner runner(PolicyOutline::read(job.at("model"), policy, {.local_files_only = true}),
                      {.device = job.at("device"),
                       .dtype = job.contains("bfloat16") ? DType::bfloat16 : DType::float32,
                       .weights = job.contains("fp8") ? WeightMode::fp8 : WeightMode::automatic});
  PolicyTrace trace;
  Json result;
  try {
    result["actions"] =
        runner.infer(ObservationView::of(job_observation(job)), job_options(job), &trace).actions;
  } catch (const Error& error) {
    // Random weights write no action tokens, but their logits are wanted.
    if (!trace.stages.contains("logits")) throw;
    result["error"] = error.what();
  }
  result["tokens"] = trace.input.tokens;

  write_floats(folder / "pixels.f32", trace.input.pixels);
  write_floats(folder / "state.f32", trace.input.state);
  for (const auto& [name, values] : trace.stages) write_floats(folder / (name + ".f32"), values);
  std::cout << result << '\n';
}

}  // namespace
}  // namespace ratoon

int main(int argc, char** argv) try {
  ratoon::run_job(std::vector<std::string>(argv, argv + argc).at(1));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
