#include "support/system.h"

#include <cstdlib>
#include <random>

#include "base/arithmetic.h"
#include "base/files.h"
#include "base/os/files.h"
#include "base/text.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace nybble {
namespace {

constexpr int64_t kGuardBytes = 64 << 10;  // Whole pages everywhere.

void set_variable(const char* name, const std::optional<std::string>& value) {
#ifdef _WIN32
  ::_putenv_s(name, value.value_or("").c_str());
#else
  value ? ::setenv(name, value->c_str(), 1) : ::unsetenv(name);
#endif
}

// std::filesystem::remove_all takes no long path on Windows.
void remove_tree(const std::filesystem::path& path) {
  std::error_code ignored;
  for (const std::filesystem::path& entry : os::folder_entries(path, ignored)) remove_tree(entry);
  remove_file(path);
}

}  // namespace

std::shared_ptr<std::byte> end_of_guarded_memory(int64_t bytes) {
  const int64_t usable = round_up(bytes, kGuardBytes);
#ifdef _WIN32
  void* start = ::VirtualAlloc(nullptr, usable + kGuardBytes, MEM_RESERVE, PAGE_NOACCESS);
  if (start == nullptr || ::VirtualAlloc(start, usable, MEM_COMMIT, PAGE_READWRITE) == nullptr)
    throw std::bad_alloc();
  auto release = [start](std::byte*) { ::VirtualFree(start, 0, MEM_RELEASE); };
#else
  void* start = ::mmap(nullptr, usable + kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || ::mprotect(start, usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  auto release = [start, usable](std::byte*) { ::munmap(start, usable + kGuardBytes); };
#endif
  return {static_cast<std::byte*>(start) + usable, release};
}

Variable::Variable(const char* name, const std::string& value) : name_(name) {
  if (const char* old = std::getenv(name)) old_ = old;
  set_variable(name, value);
}

Variable::~Variable() { set_variable(name_, old_); }

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() / text("nybble-test-{}", std::random_device()())) {
  make_folders(path_);
}

TemporaryFolder::~TemporaryFolder() { remove_tree(path_); }

}  // namespace nybble
