// For LD_PRELOAD. Of the calls that sync a file or change a folder, number $DISK_FAULT_STEP kills the process
// or finds the disk full, as $DISK_FAULT says.
#include <dlfcn.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

int steps = 0;

std::string_view fault() { return std::getenv("DISK_FAULT"); }

template <class... Arguments>
int intercept(const char* name, Arguments... arguments) {
  if (std::to_string(++steps) != std::getenv("DISK_FAULT_STEP"))
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
  std::fputs("disk fault\n", stderr);
  if (fault() != "fail") std::raise(SIGKILL);
  errno = ENOSPC;
  return -1;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
int fsync(int descriptor) { return intercept("fsync", descriptor); }
int rename(const char* from, const char* to) noexcept { return intercept("rename", from, to); }
int link(const char* from, const char* to) noexcept {
  errno = EPERM;
  return fault().ends_with("without links") ? -1 : intercept("link", from, to);
}
}
#pragma GCC visibility pop
