#include "base/signals.h"

#include <atomic>

#include "base/cancel.h"
#include "base/os/signals.h"

namespace nybble {
namespace {

std::atomic<int> holds = 0;
std::atomic<int> pending = 0;

void die_if_pending() {
  if (const int signal = pending; signal != 0) os::die_of(signal);
}

void on_signal(int signal) {
  pending = signal;
  if (holds == 0) die_if_pending();
}

}  // namespace

void honour_signal_holds() {
  os::on_termination(on_signal);
  static const CancelScope scope([](void*) { return pending != 0; }, nullptr, 0);
}

void hold_signals() {
  if (holds++ == 0) die_if_pending();  // Another thread's handler may have just seen no hold.
}

void release_signals() {
  if (--holds == 0) die_if_pending();
}

}  // namespace nybble
