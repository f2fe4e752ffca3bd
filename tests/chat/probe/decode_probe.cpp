// decode_probe MODEL TOKEN...
// Prints a line for each token: its text through the public API, or the InputError that refuses it.

#include <iostream>
#include <string>
#include <vector>

#include "ratoon/language_model.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  const auto model = ratoon::LanguageModel::from_pretrained(arguments.at(1), {.device = "cpu"});
  for (const std::string& token : std::span(arguments).subspan(2)) {
    try {
      std::cout << model.decode(std::vector<ratoon::Token>{std::stoi(token)}) << '\n';
    } catch (const ratoon::InputError& error) {
      std::cout << error.what() << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
