#pragma once

#include <string>

namespace nybble {

// With *, ? and [sets], as a shell matches them.
bool matches_shell_pattern(const std::string& pattern, const std::string& name);

}  // namespace nybble
