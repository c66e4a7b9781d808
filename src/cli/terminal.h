// Results go to standard output; progress, warnings and errors to standard error.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace nybble::cli {

// Control characters are replaced, since names come from files that anyone may have made.
std::string printable(std::string_view line);
size_t width_of(std::string_view utf8);
void print_line(std::string_view line = {});
void print_note(std::string_view line);
// Pads the columns to line up.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent = {});

}  // namespace nybble::cli
