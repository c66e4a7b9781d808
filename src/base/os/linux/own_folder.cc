#include "base/own_folder.h"

#include <dlfcn.h>
#include <link.h>

namespace nybble {

std::filesystem::path own_folder() {
  Dl_info info;
  void* entry = nullptr;
  if (::dladdr1(reinterpret_cast<void*>(&own_folder), &info, &entry, RTLD_DL_LINKMAP) == 0) return {};
  const char* name = static_cast<const link_map*>(entry)->l_name;  // The program's is empty.
  std::error_code ignored;
  return std::filesystem::canonical(*name == '\0' ? "/proc/self/exe" : name, ignored).parent_path();
}

}  // namespace nybble
