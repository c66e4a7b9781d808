#pragma once

#include <string>
#include <vector>

namespace nybble {

// Hands the process to a program that is looked up on the PATH. It returns only by throwing.
[[noreturn]] void replace_process(const std::vector<std::string>& words);

}  // namespace nybble
