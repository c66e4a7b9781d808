#pragma once

#include <string_view>

namespace nybble {

// With * and ?. Brackets stand for themselves, as they do in shapes.
bool matches_glob(std::string_view glob, std::string_view name);
// Also with [sets] and backslashes, as a shell matches them.
bool matches_shell_pattern(std::string_view pattern, std::string_view name);

}  // namespace nybble
