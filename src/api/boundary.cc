#include "api/boundary.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "base/cancel.h"
#include "base/out_of_memory.h"
#include "base/unicode.h"

namespace nybble::api {
namespace {

// No version's options come near this, so a larger size was never set.
constexpr size_t kLargestOptions = 4096;

thread_local std::string kept_message;
thread_local const char* last_error = "";

nybble_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::InvalidArgument: return NYBBLE_INVALID_ARGUMENT;
    case ErrorKind::FileNotFound: return NYBBLE_FILE_NOT_FOUND;
    case ErrorKind::Io: return NYBBLE_IO_ERROR;
    case ErrorKind::InvalidModel: return NYBBLE_INVALID_MODEL;
    case ErrorKind::Unsupported: return NYBBLE_UNSUPPORTED;
    case ErrorKind::Device: return NYBBLE_DEVICE_ERROR;
    case ErrorKind::Internal: break;
  }
  return NYBBLE_INTERNAL_ERROR;
}

nybble_status report(nybble_status status, const char* message) noexcept {
  try {
    last_error = kept_message.assign(printable(message)).c_str();
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  }
  return status;
}

}  // namespace

nybble_status status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return report(status_of(error.kind()), error.what());
  } catch (const Cancelled& cancelled) {
    return report(NYBBLE_CANCELLED, cancelled.what());
  } catch (const OutOfMemory& error) {
    return report(NYBBLE_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return report(NYBBLE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(NYBBLE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(NYBBLE_INTERNAL_ERROR, "an unknown exception was thrown");
  }
}

void copy_options(const void* given, void* known, size_t known_size) {
  size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size == 0 || size > kLargestOptions || size % alignof(size_t) != 0)
    fail(ErrorKind::InvalidArgument, "the options' size is {}; set it to the size of the struct", size);
  const size_t shared = std::min(size, known_size);
  const auto* bytes = static_cast<const char*>(given);
  if (std::any_of(bytes + shared, bytes + size, [](char byte) { return byte != 0; }))
    fail(ErrorKind::Unsupported, "an option is set that needs a newer nybble than {}", nybble_version());
  std::memcpy(known, given, shared);
}

}  // namespace nybble::api

const char* nybble_last_error() { return nybble::api::last_error; }

const char* nybble_status_name(nybble_status status) {
  static constexpr std::array kNames = {
      "NYBBLE_OK",
      "NYBBLE_INVALID_ARGUMENT",
      "NYBBLE_FILE_NOT_FOUND",
      "NYBBLE_IO_ERROR",
      "NYBBLE_INVALID_MODEL",
      "NYBBLE_UNSUPPORTED",
      "NYBBLE_DEVICE_ERROR",
      "NYBBLE_OUT_OF_MEMORY",
      "NYBBLE_CANCELLED",
      "NYBBLE_INTERNAL_ERROR",
  };
  return status >= 0 && status < std::ssize(kNames) ? kNames[status] : "an unknown status";
}

const char* nybble_version() { return NYBBLE_VERSION; }
