#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <span>

#include "base/console.h"
#include "base/out_of_memory.h"
#include "base/process.h"
#include "base/signals.h"
#include "cli/command.h"
#include "cli/terminal.h"

namespace nybble::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

void declare(CLI::App& parser, const Option& option) {
  CLI::Option* declared = std::visit(
      [&]<class T>(T* target) {
        if constexpr (std::is_same_v<T, bool>) {
          return parser.add_flag(option.names, *target, option.help);
        } else {
          return parser.add_option(option.names, *target, option.help);
        }
      },
      option.target);
  declared->required(option.required);
  if (option.one_value_each) declared->allow_extra_args(false);
  if (!option.choices.empty()) declared->check(CLI::IsMember(option.choices));
}

// A list would take the model for its own in "run --input x=x.npy model.onnx", so that goes before it.
void keep_model_out_of_lists(std::span<char*> words, const std::vector<Command>& commands) {
  const auto command =
      words.size() < 2 ? commands.end() : std::ranges::find(commands, words[1], &Command::name);
  if (command == commands.end()) return;
  auto list = words.end();
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string_view given = *word;
    if (given.starts_with('-')) {
      const auto option = std::ranges::find(command->options, given, &Option::names);
      const bool is_list = option != command->options.end() &&
                           std::holds_alternative<std::vector<std::string>*>(option->target);
      list = is_list ? word : words.end();
    } else if (list != words.end() && word > list + 1 && given.ends_with(".onnx")) {
      std::rotate(list, word, word + 1);
      return;
    }
  }
}

// Tokenizers and chat templates are Python's libraries.
[[noreturn]] void chat(std::span<char*> arguments) {
  std::vector<std::string> words = {
      python_program(), "-c",
      "import importlib.util, runpy, sys\n"
      "if not importlib.util.find_spec('nybble'):\n"
      "  sys.exit('nybble: error: chatting needs Python: pip install \"nybble[text]\"')\n"
      "runpy.run_module('nybble', run_name='__main__')"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  replace_process(words);
}

int dispatch(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "chat") chat({argv + 1, argv + argc});
  const std::vector<Command> commands = {
      devices_command(), inspect_command(), run_command(),  quantize_command(),
      bench_command(),   check_command(),   tune_command(),
  };
  CLI::App parser("Runs quantized ONNX models on any CPU, and on any GPU with Vulkan.", "nybble");
  parser.set_version_flag("--version", "nybble " NYBBLE_VERSION);
  parser.require_subcommand(0, 1);
  for (const Command& command : commands) {
    CLI::App* subparser = parser.add_subcommand(command.name, command.help);
    for (const Option& option : command.options) declare(*subparser, option);
  }
  parser.add_subcommand("chat",
                        "Chat with a language model; it needs the Python package's extra nybble[text]");
  keep_model_out_of_lists({argv, static_cast<size_t>(argc)}, commands);
  try {
    parser.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return parser.exit(error);
    throw UsageError(error.what());
  }
  for (const Command& command : commands) {
    if (parser.got_subcommand(command.name)) return command.run();
  }
  std::fputs(parser.help().c_str(), stderr);
  return kWrongUsage;
}

}  // namespace
}  // namespace nybble::cli

int main(int argc, char** argv) {
  using namespace nybble::cli;
  nybble::honour_signal_holds();
  nybble::use_utf8_console();
  try {
    CLI::App converter;
    const int status = dispatch(argc, converter.ensure_utf8(argv));
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      nybble::fail(nybble::ErrorKind::Io, "cannot write to standard output");
    return status;
  } catch (const UsageError& error) {
    print_note(nybble::text("error: {} (see --help)", error.what()));
    return kWrongUsage;
  } catch (const nybble::OutOfMemory& error) {
    print_note(nybble::text("error: {}", error.what()));
  } catch (const std::bad_alloc&) {
    print_note("error: out of memory");
  } catch (const std::exception& error) {
    print_note(nybble::text("error: {}", error.what()));
  }
  return kFailure;
}
