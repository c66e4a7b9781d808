#pragma once

#include <stdexcept>
#include <string>

#include "base/text.h"

namespace nybble {

enum class ErrorKind {
  InvalidArgument,  // The caller's options or tensors are wrong.
  FileNotFound,
  Io,
  InvalidModel,
  Unsupported,  // Valid, but beyond nybble or the chosen backend.
  Device,       // No driver, a lost device, or no device memory.
  Internal,     // A bug in nybble.
};

// The one error type. Its message is one line that names the file, node and cause.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }
  Error within(const std::string& context) const { return {kind_, context + ": " + what()}; }

 private:
  ErrorKind kind_;
};

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, std::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Error(kind, text<Args...>(pattern, arguments...));
}

}  // namespace nybble
