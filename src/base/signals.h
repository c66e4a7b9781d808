// Lets Ctrl-C end a program at once, yet leave no temporary file behind.
#pragma once

namespace nybble {

// For a program's main thread; a library leaves signals alone. SIGINT, SIGTERM, SIGHUP and SIGXFSZ still end
// the process, but one that comes during a hold cancels the thread's work and waits for the release.
void honour_signal_holds();

// Called in pairs, around the life of something that must be cleaned up.
void hold_signals();
void release_signals();

}  // namespace nybble
