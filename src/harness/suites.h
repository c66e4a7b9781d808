// The files under cases/, which the build embeds.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "harness/case.h"

namespace nybble::harness {

struct SuiteFile {
  std::string_view path;  // From cases/, as in "bench/conv.txt".
  std::string_view contents;
};

std::span<const SuiteFile> suite_files();  // In the order of their paths.
// The cases of every file whose path matches, as "check/*" does. Throws if two share an id.
std::vector<CaseDescription> built_in_cases(std::string_view path_glob);

}  // namespace nybble::harness
