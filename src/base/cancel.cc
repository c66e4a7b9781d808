#include "base/cancel.h"

#include <ctime>
#include <utility>

namespace nybble {
namespace {

thread_local CancelScope* innermost = nullptr;

// Good to a few milliseconds, and several times cheaper to read than steady_clock.
int64_t coarse_ms() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

CancelScope::CancelScope(bool (*requested)(void*), void* context, int interval_ms)
    : requested_(requested),
      context_(context),
      interval_ms_(interval_ms),
      next_question_ms_(coarse_ms() + interval_ms),
      outer_(std::exchange(innermost, this)) {}

CancelScope::~CancelScope() { innermost = outer_; }

bool is_cancelled() {
  CancelScope* scope = innermost;
  if (scope == nullptr || scope->requested_ == nullptr) return false;
  if (!scope->cancelled_ && coarse_ms() >= scope->next_question_ms_) {
    innermost = nullptr;  // The question may run code that uses nybble, such as a Python signal handler.
    scope->cancelled_ = scope->requested_(scope->context_);
    innermost = scope;
    scope->next_question_ms_ = coarse_ms() + scope->interval_ms_;
  }
  return scope->cancelled_;
}

}  // namespace nybble
