# Writes OUTPUT, which defines suite_files() with the text of each .txt file under FOLDER.
file(GLOB_RECURSE paths RELATIVE ${FOLDER} ${FOLDER}/*.txt)
foreach(path IN LISTS paths)
  file(READ ${FOLDER}/${path} contents)
  string(APPEND entries "      {\"${path}\", R\"nybble(${contents})nybble\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"harness/suites.h\"

std::span<const nybble::harness::SuiteFile> nybble::harness::suite_files() {
  static const SuiteFile files[] = {
${entries}  };
  return files;
}
")
