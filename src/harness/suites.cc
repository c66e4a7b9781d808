#include "harness/suites.h"

#include <set>

#include "base/error.h"
#include "base/glob.h"

namespace nybble::harness {

std::vector<CaseDescription> built_in_cases(std::string_view path_glob) {
  std::vector<CaseDescription> cases;
  std::set<std::string> ids;
  for (const auto& [path, contents] : suite_files()) {
    if (!matches_glob(path_glob, path)) continue;
    for (CaseDescription& description : parse_cases(contents, text("cases/{}", path))) {
      if (!ids.insert(description.id).second)
        fail(ErrorKind::Internal, "cases/{}: there are two cases named {}", path, description.id);
      cases.push_back(std::move(description));
    }
  }
  return cases;
}

}  // namespace nybble::harness
