// decide_from_threads MODEL WORKFLOW TEMPERATURE CONTEXT...
// Asks one engine about every context at once, through the public API. Prints a line for each: its result,
// or why it was refused.

#include <cstdlib>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "ratoon/decide.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  auto engine = ratoon::DecisionEngine::from_pretrained(arguments.at(1), {.device = "cpu"});
  const auto workflow = ratoon::Workflow::load(arguments.at(2));
  const ratoon::DecideOptions options{.temperature = std::strtod(arguments.at(3).c_str(), nullptr)};
  const auto ask = [&](const std::string& context) -> std::string {
    try {
      return engine.decide(workflow, {.context = context}, options).to_json(-1);
    } catch (const ratoon::InputError& error) {
      return error.what();
    }
  };

  std::vector<std::future<std::string>> lines;
  for (int i = 4; i < argc; ++i) lines.push_back(std::async(std::launch::async, ask, arguments[i]));
  for (auto& line : lines) std::cout << line.get() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
