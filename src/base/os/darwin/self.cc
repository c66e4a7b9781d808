// What a process knows of itself.
#include "base/os/posix/self.h"

#include <crt_externs.h>
#include <dlfcn.h>
#include <mach-o/dyld.h>
#include <pthread.h>

#include "base/own_folder.h"
#include "base/process.h"

namespace nybble {

std::filesystem::path own_folder() {
  Dl_info info;
  if (::dladdr(reinterpret_cast<void*>(&own_folder), &info) == 0) return {};
  std::error_code ignored;
  return std::filesystem::canonical(info.dli_fname, ignored).parent_path();
}

bool is_main_thread() { return ::pthread_main_np() != 0; }

std::string os::own_program() {
  uint32_t size = 0;
  ::_NSGetExecutablePath(nullptr, &size);
  std::string path(size, '\0');
  ::_NSGetExecutablePath(path.data(), &size);
  return path.substr(0, path.find('\0'));
}

std::vector<std::string> os::own_command_line() {
  return {*::_NSGetArgv(), *::_NSGetArgv() + *::_NSGetArgc()};
}

}  // namespace nybble
