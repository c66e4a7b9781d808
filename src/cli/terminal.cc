#include "cli/terminal.h"

#include <algorithm>
#include <cstdio>

#include "base/console.h"

namespace nybble::cli {

void print_line(std::string_view line) { std::puts(printable(line).c_str()); }

void print_note(std::string_view line) {
  std::fflush(stdout);
  if (error_terminal_width() > 0) std::fputs("\r\033[K", stderr);  // Wipes any progress line.
  std::fprintf(stderr, "nybble: %s\n", printable(line).c_str());
}

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], character_count(row[i]));
  }
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i)
      line += row[i] + std::string(widths[i] + 2 - character_count(row[i]), ' ');
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace nybble::cli
