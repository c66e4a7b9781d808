#pragma once

#include <filesystem>

namespace nybble {

// The folder of the program or shared library that holds this code, with links followed. Empty if unknown.
std::filesystem::path own_folder();

}  // namespace nybble
