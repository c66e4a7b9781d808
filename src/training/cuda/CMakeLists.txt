# Planning and loading are plain C++, so they are always built.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(nybble_cuda_kernels STATIC ${sources})
target_link_libraries(nybble_cuda_kernels PUBLIC nybble_base)

option(NYBBLE_CUDA "Build the CUDA module if there is nvcc" ON)
if(NOT NYBBLE_CUDA OR NYBBLE_SANITIZE)
  return()
endif()

# Turing and whatever follows Hopper get PTX, which the driver compiles on first use and keeps.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90)
endif()
if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(NOTICE "No nvcc that works with ${CMAKE_CUDA_HOST_COMPILER}: leaving out the CUDA module")
  return()
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.1)
  message(NOTICE "nvcc is older than 12.1: leaving out the CUDA module")
  return()
endif()

add_library(nybble_cuda_module MODULE module/module.cu)
target_include_directories(nybble_cuda_module PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_target_properties(nybble_cuda_module PROPERTIES
  OUTPUT_NAME nybble_cuda
  UNITY_BUILD OFF
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  CUDA_STANDARD 20
  CUDA_RUNTIME_LIBRARY Static
  CUDA_VISIBILITY_PRESET hidden
  CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}"
  LINKER_LANGUAGE CXX
  COMPILE_OPTIONS "$<$<BOOL:${NYBBLE_WERROR}>:-Werror=all-warnings>")  # In place of the host compiler's.
nybble_make_portable(nybble_cuda_module)

# The Python module looks for it beside itself.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/nybble)
file(CREATE_LINK ../../lib/libnybble_cuda.so ${PROJECT_BINARY_DIR}/python/nybble/libnybble_cuda.so SYMBOLIC)
