#pragma once

namespace nybble {

// The columns of the terminal that shows standard error, or 0 if none does or it cannot redraw a line.
int error_terminal_width();
// For a program, until it exits.
void use_utf8_console();

}  // namespace nybble
