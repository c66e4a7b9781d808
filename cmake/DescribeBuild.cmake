# Writes OUTPUT, which tells benchmark reports which build made them.
if(EXISTS ${SOURCE}/.git)
  execute_process(COMMAND git describe --always --dirty WORKING_DIRECTORY ${SOURCE}
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
string(STRIP "nybble ${VERSION} ${commit}" product)
string(STRIP "${product}, ${TOOLCHAIN}" description)
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include <string>
namespace nybble::bench {
std::string build_description() { return "@description@"; }
}
]])
