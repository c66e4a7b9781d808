#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace nybble {

std::string shared_library_name(const std::string& stem);  // As in "libSTEM.so".
// Where the system keeps its Vulkan loader, by the likeliest name first.
std::vector<std::filesystem::path> vulkan_loader_names();

// The address of `symbol` in a shared library, or null if either is missing. The library stays
// loaded for the life of the process.
void* find_library_symbol(const std::filesystem::path& library, const char* symbol);

}  // namespace nybble
