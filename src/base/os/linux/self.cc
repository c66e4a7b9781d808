// What a process knows of itself.
#include "base/os/posix/self.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#include "base/own_folder.h"
#include "base/process.h"

namespace nybble {

std::filesystem::path own_folder() {
  Dl_info info;
  void* entry = nullptr;
  if (::dladdr1(reinterpret_cast<void*>(&own_folder), &info, &entry, RTLD_DL_LINKMAP) == 0) return {};
  const char* name = static_cast<const link_map*>(entry)->l_name;  // The program's is empty.
  std::error_code ignored;
  return std::filesystem::canonical(*name == '\0' ? os::own_program() : name, ignored).parent_path();
}

bool is_main_thread() { return ::syscall(SYS_gettid) == ::getpid(); }

std::string os::own_program() { return "/proc/self/exe"; }

std::vector<std::string> os::own_command_line() {
  std::vector<std::string> words;
  std::ifstream line("/proc/self/cmdline");
  for (std::string word; std::getline(line, word, '\0');) words.push_back(word);
  return words;
}

}  // namespace nybble
