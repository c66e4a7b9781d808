# Writes OUTPUT, which defines source_digest() from the C++ files under FOLDER.
file(GLOB_RECURSE paths ${FOLDER}/*.cc ${FOLDER}/*.h)
foreach(path IN LISTS paths)
  file(MD5 ${path} digest)
  string(APPEND digests ${digest})
endforeach()
string(MD5 digest "${digests}")
file(WRITE ${OUTPUT} "#include <string_view>
namespace nybble::cpu {
std::string_view source_digest() { return \"${digest}\"; }
}
")
