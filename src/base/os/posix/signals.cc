#include "base/os/signals.h"

#include <csignal>
#include <initializer_list>

namespace nybble::os {

void on_termination(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGXFSZ}) {
    // What nohup or a shell's background job ignores stays ignored.
    if (std::signal(signal, handler) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void die_of(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace nybble::os
