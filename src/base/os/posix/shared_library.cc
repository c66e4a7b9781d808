#include "base/shared_library.h"

#include <dlfcn.h>

namespace nybble {

#ifdef __APPLE__
std::string shared_library_name(const std::string& stem) { return "lib" + stem + ".dylib"; }

// MoltenVK also serves without a loader. The dynamic linker does not look where packages put either.
std::vector<std::filesystem::path> vulkan_loader_names() {
  std::vector<std::filesystem::path> names;
  for (const char* file : {"libvulkan.1.dylib", "libMoltenVK.dylib"}) {
    for (const std::filesystem::path folder : {"", "/usr/local/lib", "/opt/homebrew/lib"})
      names.push_back(folder / file);
  }
  return names;
}
#else
std::string shared_library_name(const std::string& stem) { return "lib" + stem + ".so"; }

std::vector<std::filesystem::path> vulkan_loader_names() { return {"libvulkan.so.1"}; }
#endif

void* find_library_symbol(const std::filesystem::path& library, const char* symbol) {
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  return handle == nullptr ? nullptr : ::dlsym(handle, symbol);
}

}  // namespace nybble
