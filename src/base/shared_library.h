#pragma once

#include <string>

namespace nybble {

std::string shared_library_name(const std::string& stem);  // As in "libSTEM.so".

// The address of `symbol` in a shared library, or null if either is missing. The library stays
// loaded for the life of the process.
void* find_library_symbol(const char* library, const char* symbol);

}  // namespace nybble
