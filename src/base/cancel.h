// Stopping a long call early. The caller opens a scope, and long loops on its thread poll it.
#pragma once

#include <cstdint>
#include <exception>

namespace nybble {

// Not an Error, so that no handler adds context to it, falls back or carries on.
class Cancelled : public std::exception {
 public:
  const char* what() const noexcept override { return "the call was cancelled"; }
};

// Asks `requested`, which must not throw, at most once an interval, until it answers true.
class CancelScope {
 public:
  CancelScope(bool (*requested)(void* context), void* context, int interval_ms);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

 private:
  friend bool is_cancelled();

  bool (*requested_)(void*);
  void* context_;
  int interval_ms_;
  int64_t next_question_ms_;
  bool cancelled_ = false;
  CancelScope* outer_;
};

// Takes a few nanoseconds. Once true, it stays so until the scope ends.
bool is_cancelled();

// Not for a destructor or the body of a ThreadPool job, which the pool polls itself.
inline void throw_if_cancelled() {
  if (is_cancelled()) throw Cancelled();
}

}  // namespace nybble
