// What base/signals.h needs of the system.
#pragma once

namespace nybble::os {

// For Ctrl-C and the other requests to end, unless they are being ignored. It may run on any thread.
void on_termination(void (*handler)(int signal));
// Ends the process as the signal would have. Unlike exiting, that tells a shell to stop its script too.
void die_of(int signal);

}  // namespace nybble::os
