#pragma once

namespace nybble {

// The columns of the terminal that shows standard error, or 0 if none does or it cannot redraw a line.
int error_terminal_width();

}  // namespace nybble
