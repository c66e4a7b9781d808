file(GLOB_RECURSE suites CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cases/*.txt)
add_custom_command(
  OUTPUT suite_files.cc
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/cases -DOUTPUT=suite_files.cc
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedSuites.cmake
  DEPENDS ${suites} ${PROJECT_SOURCE_DIR}/cmake/EmbedSuites.cmake)

# What the tester and the benchmark share. Each has a folder and a library of its own.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(nybble_harness STATIC ${sources} suite_files.cc)
# clang-tidy reads the other files before this one is made.
set_source_files_properties(suite_files.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(nybble_harness PUBLIC nybble_runtime)

add_subdirectory(bench)
find_package(nlohmann_json REQUIRED)
nybble_layer(check check nybble_harness nybble_quantize nlohmann_json::nlohmann_json)
