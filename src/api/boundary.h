// What each function of the C API does on the way in and out.
#pragma once

#include <cstddef>

#include "base/cancel.h"
#include "base/error.h"
#include "nybble/common.h"

namespace nybble::api {

class SessionDestroyed : public Cancelled {
 public:
  const char* what() const noexcept override { return "the session was destroyed before the run ended"; }
};

// Call it from a catch block. It keeps the message for nybble_last_error.
nybble_status status_of_current_exception() noexcept;

template <class Body>
nybble_status guarded(const Body& body) noexcept {
  try {
    body();
    return NYBBLE_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorKind::InvalidArgument, "{} is NULL", name);
  return pointer;
}

// Gives the caller the handle that `make` returns as a unique_ptr, or NULL on a failure.
template <class Handle, class Make>
nybble_status create(Handle** result, const Make& make) noexcept {
  return guarded([&] {
    *required(result, "the place for the handle") = nullptr;
    *result = make().release();
  });
}

// Fills `known` from a size-tagged struct of any version. Fields that the caller's lacks are left alone,
// and those that ours lacks must be zero.
void copy_options(const void* given, void* known, size_t known_size);

template <class Options>
Options read_options(const Options* given) {
  Options options{};
  if (given != nullptr) copy_options(given, &options, sizeof options);
  return options;
}

}  // namespace nybble::api
