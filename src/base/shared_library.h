#pragma once

namespace nybble {

// The address of `symbol` in a shared library, or null if either is missing. The library stays
// loaded for the life of the process.
void* find_library_symbol(const char* library, const char* symbol);

}  // namespace nybble
