# Set first, or a dependency sets it later and the second configure changes every command line.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

add_subdirectory(base)
nybble_layer(device device nybble_base)
nybble_layer(ir ir nybble_device)

add_subdirectory(kernels/cpu)
add_subdirectory(training)
nybble_layer(reference backends/reference nybble_ir)
nybble_layer(cpu backends/cpu nybble_ir nybble_training)
# Weights that another build has packed are never taken from the cache on disk.
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS *.cc *.h)
add_custom_command(
  OUTPUT source_digest.cc
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} -DOUTPUT=source_digest.cc
          -P ${PROJECT_SOURCE_DIR}/cmake/DigestSources.cmake
  DEPENDS ${all_sources})
add_library(nybble_source_digest STATIC source_digest.cc)
target_link_libraries(nybble_cpu PRIVATE nybble_source_digest)
nybble_layer(cuda backends/cuda nybble_ir nybble_training)

add_library(nybble_backends STATIC backends/registry.cc)
target_link_libraries(nybble_backends PUBLIC nybble_cpu nybble_cuda nybble_reference)
if(NYBBLE_VULKAN)
  include(${PROJECT_SOURCE_DIR}/cmake/Vulkan.cmake)
  target_link_libraries(nybble_backends PUBLIC nybble_vulkan)
else()
  target_compile_definitions(nybble_backends PRIVATE NYBBLE_NO_VULKAN)
endif()

# Lowerings run once a model, and there are many: lightly optimised, they compile far sooner.
nybble_layer(onnx onnx nybble_ir)
nybble_compile_apart(nybble_onnx lowerings -Og onnx/lower/*.cc)
nybble_layer(passes passes nybble_ir)
nybble_layer(runtime runtime nybble_backends nybble_onnx nybble_passes)
nybble_layer(generate generate nybble_runtime)

set(ZLIB_USE_STATIC_LIBS ON)  # The command line must run where no zlib is installed.
find_package(ZLIB REQUIRED)
nybble_layer(quantize quantize nybble_generate ZLIB::ZLIB)

add_subdirectory(api)
add_subdirectory(ort_plugin)
add_subdirectory(harness)
add_subdirectory(cli)
if(NYBBLE_PYTHON)
  add_subdirectory(python)
endif()
