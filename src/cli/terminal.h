// Results go to standard output; progress, warnings and errors to standard error.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/unicode.h"

namespace nybble::cli {

// Each prints only what is `printable`.
void print_line(std::string_view line = {});
void print_note(std::string_view line);
// Pads the columns to line up.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent = {});

}  // namespace nybble::cli
