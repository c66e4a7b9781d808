#pragma once

#include <windows.h>

#include <string>
#include <system_error>

namespace nybble::os {

class Handle {
 public:
  explicit Handle(HANDLE handle) : handle_(handle) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (is_valid()) ::CloseHandle(handle_);
  }

  bool is_valid() const { return handle_ != nullptr && handle_ != INVALID_HANDLE_VALUE; }
  operator HANDLE() const { return handle_; }

 private:
  HANDLE handle_;
};

inline std::error_code last_error() { return {static_cast<int>(::GetLastError()), std::system_category()}; }

// For the functions that fill a buffer and return the length, or else at least the buffer's size.
template <class Fill>
std::wstring filled_text(const Fill& fill) {
  for (std::wstring result(MAX_PATH, L'\0');; result.resize(2 * result.size())) {
    if (const DWORD length = fill(result.data(), static_cast<DWORD>(result.size())); length < result.size())
      return result.substr(0, length);
  }
}

// The program or DLL that holds this code. From the first call on, it is never unloaded.
HMODULE own_module();
std::wstring file_of(HMODULE module);
// The child is killed when this process ends. Null on failure.
HANDLE start_child(const wchar_t* program, std::wstring command_line);

}  // namespace nybble::os
