#pragma once

#include <filesystem>
#include <optional>

namespace nybble {

// The cores' worth of time that cgroups v1 or v2 allow, rounded up. `root` holds proc/ and sys/.
std::optional<int> cgroup_core_limit(const std::filesystem::path& root);

}  // namespace nybble
