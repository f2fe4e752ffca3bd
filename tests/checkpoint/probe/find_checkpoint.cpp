// find_checkpoint MODEL [--revision NAME] [--local-files-only] [--without-weights] [--quiet]
//
// Prints the checkpoint's folder and its commit, a line each.

#include <csignal>
#include <iostream>
#include <string>
#include <vector>

#include "checkpoint/hub.h"
#include "ratoon/error.h"

int main(int argc, char** argv) try {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file size acts as a full disk does
  const std::vector<std::string> args(argv + 1, argv + argc);
  ratoon::CheckpointOptions options;
  auto files = ratoon::CheckpointFiles::all;
  for (std::size_t i = 1; i < args.size(); ++i) {
    if (args[i] == "--local-files-only") options.local_files_only = true;
    if (args[i] == "--without-weights") files = ratoon::CheckpointFiles::without_weights;
    if (args[i] == "--quiet") options.progress = false;
    if (args[i] == "--revision") options.revision = args.at(++i);
  }
  const auto folder = ratoon::find_checkpoint(args.at(0), options, files);
  std::cout << folder.path.string() << '\n' << folder.revision << '\n';
} catch (const ratoon::Error& error) {
  std::cerr << error.what() << '\n';
  return dynamic_cast<const ratoon::InputError*>(&error) != nullptr ? 2 : 1;
}
