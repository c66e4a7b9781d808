#include "base/shared_library.h"

#include <dlfcn.h>

namespace nybble {

std::string shared_library_name(const std::string& stem) { return "lib" + stem + ".so"; }

void* find_library_symbol(const char* library, const char* symbol) {
  void* handle = ::dlopen(library, RTLD_NOW | RTLD_LOCAL);
  return handle == nullptr ? nullptr : ::dlsym(handle, symbol);
}

}  // namespace nybble
