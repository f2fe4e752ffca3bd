#include "cli/command.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/output.h"
#include "core/error.h"
#include "ratoon/version.h"

namespace ratoon {
namespace {

// Shows each flag's own account of its value, and not CLI11's.
class HelpFormatter : public CLI::Formatter {
 public:
  std::string make_option_name(const CLI::Option* option, bool positional) const override {
    if (option->get_fnames().empty()) return Formatter::make_option_name(option, positional);
    return "--[no-]" + option->get_lnames()[0];
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_option_text().empty() ? "" : " " + option->get_option_text();
  }
};

CLI::Option* declare(CLI::App& parser, const Flag& flag) {
  const auto assign = [&flag](const CLI::results_t& values) {
    flag.assign(values);
    return true;
  };
  switch (flag.takes) {
    case Flag::Takes::nothing:
      return parser.add_flag_callback(
                       flag.name, [&flag] { flag.assign({}); }, flag.help)
          ->disable_flag_override();
    case Flag::Takes::sign: {
      const auto assign_sign = [&flag](std::int64_t sign) { flag.assign({sign > 0 ? "on" : "off"}); };
      const std::string names = fmt::format("{},!--no-{}", flag.name, flag.name.substr(2));
      return parser.add_flag_function(names, assign_sign, flag.help)->take_last()->disable_flag_override();
    }
    case Flag::Takes::once:
    case Flag::Takes::one: return parser.add_option(flag.name, assign, flag.help)->take_last();
    case Flag::Takes::each: return parser.add_option(flag.name, assign, flag.help)->take_all();
    case Flag::Takes::several:
    case Flag::Takes::words: break;
  }
  CLI::Option* option = parser.add_option(flag.name, assign, flag.help)->expected(1, -1)->allow_extra_args();
  return flag.takes == Flag::Takes::several ? option->delimiter(',') : option;
}

void declare(CLI::App& app, const Command& command) {
  CLI::App& parser = *app.add_subcommand(command.name, command.summary);
  for (const auto& [title, flags] : command.groups) {
    for (const Flag& flag : flags) {
      CLI::Option* option = declare(parser, flag)->required(!flag.name.starts_with('-'));
      option->type_name("value")->option_text(flag.value)->group(title);
    }
  }
  if (!command.example.empty()) parser.footer("Example:\n  " + command.example);
}

// CLI11 wants them last first. It would take whatever follows an empty "--name=" for the value.
std::vector<std::string> reversed_arguments(int argc, const char* const* argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    std::string_view argument = argv[i];
    const bool is_name = argument.starts_with("--") && argument.find_first_of("= \n") == argument.size() - 1;
    if (is_name && argument.ends_with('=')) {
      arguments.emplace_back();
      argument.remove_suffix(1);
    }
    arguments.emplace_back(argument);
  }
  return arguments;
}

[[noreturn]] void fail_usage(const CLI::App& app, std::string_view problem) {
  const std::string name = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
  fail("{}\nSee `ratoon {}--help`.", problem, name);
}

void check_leftovers(const CLI::App& app) {
  const std::vector<std::string> words = app.remaining(true);
  if (words.empty()) return;
  if (words[0].starts_with('-')) fail_usage(app, fmt::format("unknown flag {}", words[0]));
  if (app.get_subcommands().empty()) fail_usage(app, fmt::format(R"(unknown command "{}")", words[0]));
  fail_usage(app,
             fmt::format(R"(unexpected argument "{}"; put quotes around text that has spaces)", words[0]));
}

void check_repeats(const CLI::App& parser, const Command& command) {
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      if (flag.takes == Flag::Takes::once && parser.count(flag.name) > 1) {
        fail("{}: may be given once, but was given {} times", flag.name, parser.count(flag.name));
      }
    }
  }
}

void check_combinations(const CLI::App& parser, const Command& command) {
  for (std::vector<std::string> given : command.exclusive) {
    std::erase_if(given, [&](const std::string& name) { return parser.count(name) == 0; });
    if (given.size() > 1) fail("{} cannot be given together with {}", given[0], given[1]);
  }
  for (const std::vector<std::string>& names : command.dependent) {
    for (const std::string& name : names) {
      if (parser.count(name) > 0 && parser.count(names[0]) == 0) fail("{} needs {}", name, names[0]);
    }
  }
}

}  // namespace

void run_command(std::span<const Command> commands, int argc, const char* const* argv) {
  CLI::App app("Ratoon runs language models and robot policies on the CPU and on CUDA.", "ratoon");
  app.formatter(std::make_shared<HelpFormatter>());
  app.set_version_flag("--version", fmt::format("ratoon {}", version()), "Print the version and exit");
  app.footer(
      "Results go to standard output. Exit status: 0 done, 2 bad input or usage, 1 any other failure.");
  app.require_subcommand(0, 1)->allow_extras();
  for (const Command& command : commands) declare(app, command);

  try {
    app.parse(reversed_arguments(argc, argv));
  } catch (const CLI::CallForHelp&) {
    return print(app.help());
  } catch (const CLI::CallForVersion& request) {
    return print(fmt::format("{}\n", request.what()));
  } catch (const CLI::ParseError& error) {
    fail_usage(app, error.what());
  }
  if (app.get_subcommands().empty()) {
    check_leftovers(app);
    fail_usage(app, "a command is required");
  }

  const CLI::App& parser = *app.get_subcommands()[0];
  const Command& command = *std::ranges::find(commands, parser.get_name(), &Command::name);
  if (!command.why_absent.empty()) throw Error(command.why_absent);
  check_leftovers(app);
  check_repeats(parser, command);
  check_combinations(parser, command);
  command.run();
}

}  // namespace ratoon
