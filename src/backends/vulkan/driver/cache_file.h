// The file that keeps a driver's pipeline cache between processes. Drivers have crashed on damaged
// data, so it carries a checksum. The cache only saves time: no failure here is an error.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace nybble::vulkan {

// Empty unless the file is whole and was written under the same `identity`.
std::string read_cache_file(const std::filesystem::path& path, std::string_view identity);
void write_cache_file(const std::filesystem::path& path, std::string_view identity, std::string_view data);

}  // namespace nybble::vulkan
