#include "base/glob.h"

#include <fnmatch.h>

namespace nybble {

bool matches_shell_pattern(const std::string& pattern, const std::string& name) {
  return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace nybble
