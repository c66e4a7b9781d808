# Clang's sanitizer builds are made afresh now and then, so time to compile counts for more than ccache.
function(nybble_precompile target)
  if(NYBBLE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    target_precompile_headers(${target} PRIVATE <algorithm> <chrono> <cmath> <deque> <filesystem> <format>
                              <functional> <map> <mutex> <ranges> <unordered_map> <variant>)
  endif()
endfunction()

# nybble_layer(NAME FOLDER DEPENDENCY...) builds the .cc files under FOLDER as nybble_NAME.
function(nybble_layer name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(nybble_${name} STATIC ${sources})
  target_include_directories(nybble_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(nybble_${name} PUBLIC ${ARGN})
  nybble_precompile(nybble_${name})
endfunction()

# Compiles those of TARGET's files that match the patterns with OPTION. An option on a single file would
# take it out of the unity build.
function(nybble_compile_apart target name option)
  file(GLOB chosen ${ARGN})
  get_target_property(sources ${target} SOURCES)
  list(REMOVE_ITEM sources ${chosen})
  set_target_properties(${target} PROPERTIES SOURCES "${sources}")
  add_library(${target}_${name} OBJECT ${chosen})
  target_include_directories(${target}_${name} PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  target_compile_options(${target}_${name} PRIVATE ${option})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${name}>)
endfunction()

# nybble_test(NAME FOLDERS DEPENDENCY...) builds the .cc files in a list of folders as the test NAME_test.
function(nybble_test name folders)
  list(TRANSFORM folders APPEND /*.cc)
  file(GLOB sources CONFIGURE_DEPENDS ${folders})
  add_executable(${name}_test EXCLUDE_FROM_ALL ${sources})
  target_compile_options(${name}_test PRIVATE -O0)  # Tests spend their time compiling, not running.
  target_link_libraries(${name}_test PRIVATE nybble_test_support GTest::gtest_main ${ARGN})
  add_dependencies(tests ${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
endfunction()
