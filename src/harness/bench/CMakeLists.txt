find_package(nlohmann_json REQUIRED)

# Runs at every build, and rewrites its file only when the commit has changed.
add_custom_target(nybble_build_description
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          "-DTOOLCHAIN=${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, ${CMAKE_BUILD_TYPE} ${NYBBLE_SANITIZE}"
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/build_description.cc
          -P ${PROJECT_SOURCE_DIR}/cmake/DescribeBuild.cmake
  BYPRODUCTS build_description.cc
  COMMENT "Describing the build"
  VERBATIM)

nybble_layer(bench ${CMAKE_CURRENT_SOURCE_DIR} nybble_harness nybble_generate)
target_sources(nybble_bench PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/build_description.cc)
target_link_libraries(nybble_bench PRIVATE nlohmann_json::nlohmann_json)
# Writing reports is not worth the time that optimising it takes.
nybble_compile_apart(nybble_bench reports -O0 html.cc json.cc roofline.cc tables.cc)
# It changes with every commit.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/build_description.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
