#pragma once

#include <string>
#include <vector>

namespace nybble::os {

std::string own_program();
std::vector<std::string> own_command_line();

}  // namespace nybble::os
