#include "base/cancel.h"

#include <utility>

#include "base/os/clock.h"

namespace nybble {
namespace {

thread_local CancelScope* innermost = nullptr;

}  // namespace

CancelScope::CancelScope(bool (*requested)(void*), void* context, int interval_ms)
    : requested_(requested),
      context_(context),
      interval_ms_(interval_ms),
      next_question_ms_(os::coarse_ms() + interval_ms),
      outer_(std::exchange(innermost, this)) {}

CancelScope::~CancelScope() { innermost = outer_; }

bool is_cancelled() {
  CancelScope* scope = innermost;
  if (scope == nullptr || scope->requested_ == nullptr) return false;
  if (!scope->cancelled_ && os::coarse_ms() >= scope->next_question_ms_) {
    innermost = nullptr;  // The question may run code that uses nybble, such as a Python signal handler.
    scope->cancelled_ = scope->requested_(scope->context_);
    innermost = scope;
    scope->next_question_ms_ = os::coarse_ms() + scope->interval_ms_;
  }
  return scope->cancelled_;
}

}  // namespace nybble
