#include "cli/program.h"

#include <array>
#include <csignal>
#include <exception>
#include <new>

#include "cli/act.h"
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

namespace ratoon {

int run_program(int argc, const char* const* argv) {
  constexpr int kFailure = 1;
  constexpr int kBadInput = 2;
  // A closed pipe or a file size limit then fails the write, which is reported, and does not end the program.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const std::array commands = {decide_command(),   eval_command(),  calibrate_command(),
                                 generate_command(), chat_command(),  act_command(),
                                 serve_command(),    bench_command(), info_command()};
    run_command(commands, argc, argv);
    return 0;
  } catch (const InputError& error) {
    report(error.what());
    return kBadInput;
  } catch (const std::bad_alloc&) {
    report("out of memory");
  } catch (const std::exception& error) {
    report(error.what());
  }
  return kFailure;
}

}  // namespace ratoon
