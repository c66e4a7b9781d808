// How a subcommand declares itself. Only main.cc sees the argument parser, which is slow to compile.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"

namespace nybble::cli {

struct Option {
  std::string names;  // "-o,--output", or a word without dashes for a positional argument.
  std::string help;
  // A bool is a flag. A list takes one value each time that the option is given, or several at once.
  std::variant<bool*, int*, double*, std::optional<int>*, std::optional<double>*, std::string*,
               std::vector<std::string>*>
      target;
  bool required = false;
  std::vector<std::string> choices;
  bool one_value_each = false;  // Keeps a list from swallowing an optional positional argument.
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Option> options;
  std::function<int()> run;  // Returns the exit status. It owns what the options point to.
};

// Exits with status 2, as the parser's own complaints do.
class UsageError : public Error {
 public:
  explicit UsageError(const std::string& message) : Error(ErrorKind::InvalidArgument, message) {}
};

Command bench_command();
Command check_command();
Command devices_command();
Command inspect_command();
Command quantize_command();
Command run_command();
Command tune_command();

}  // namespace nybble::cli
