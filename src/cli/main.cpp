#include <array>
#include <csignal>
#include <exception>
#include <new>

#include "cli/bench.h"
#include "cli/chat.h"
#include "cli/command.h"
#include "cli/decide.h"
#include "cli/evaluate.h"
#include "cli/generate.h"
#include "cli/info.h"
#include "cli/output.h"
#include "cli/serve.h"
#include "ratoon/error.h"

int main(int argc, char** argv) {
  constexpr int kFailure = 1;
  constexpr int kBadInput = 2;
  // A closed pipe or a file size limit then fails the write, which is reported, and does not end the program.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const std::array commands = {ratoon::decide_command(),    ratoon::eval_command(),
                                 ratoon::calibrate_command(), ratoon::generate_command(),
                                 ratoon::chat_command(),      ratoon::serve_command(),
                                 ratoon::bench_command(),     ratoon::info_command()};
    ratoon::run_command(commands, argc, argv);
    return 0;
  } catch (const ratoon::InputError& error) {
    ratoon::report(error.what());
    return kBadInput;
  } catch (const std::bad_alloc&) {
    ratoon::report("out of memory");
  } catch (const std::exception& error) {
    ratoon::report(error.what());
  }
  return kFailure;
}
