cmake_minimum_required(VERSION 3.26)
project(nybble VERSION 0.1.0 LANGUAGES CXX)

option(NYBBLE_PYTHON "Build the Python module" ON)
option(NYBBLE_VULKAN "Build the Vulkan backend" ON)
option(NYBBLE_WIDE_KERNELS "Build the CPU kernels for instruction sets beyond the baseline" ON)
option(NYBBLE_TESTS "Define the `tests` target" ON)
option(NYBBLE_WERROR "Treat warnings as errors" OFF)
set(NYBBLE_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

include(cmake/Compiler.cmake)
include(cmake/Layer.cmake)

# Generated sources and headers, which clang-tidy needs before it can run.
add_custom_target(generated)

add_subdirectory(src)
include(cmake/Install.cmake)
if(NYBBLE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
