#include "base/signals.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <initializer_list>

#include "base/cancel.h"

namespace nybble {
namespace {

std::atomic<int> holds = 0;
std::atomic<int> pending = 0;

// Dying of the signal, unlike exiting, tells a shell to stop its script too.
void die_if_pending() {
  if (const int signal = pending; signal != 0) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

void on_signal(int signal) {
  pending = signal;
  if (holds == 0) die_if_pending();
}

}  // namespace

void honour_signal_holds() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGXFSZ}) {
    // What nohup or a shell's background job ignores stays ignored.
    if (std::signal(signal, on_signal) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  static const CancelScope scope([](void*) { return pending != 0; }, nullptr, 0);
}

bool is_main_thread() { return ::syscall(SYS_gettid) == ::getpid(); }

void hold_signals() {
  if (holds++ == 0) die_if_pending();  // Another thread's handler may have just seen no hold.
}

void release_signals() {
  if (--holds == 0) die_if_pending();
}

}  // namespace nybble
