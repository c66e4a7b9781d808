find_package(Threads REQUIRED)

nybble_layer(base base Threads::Threads ${CMAKE_DL_LIBS})
nybble_layer(ir ir nybble_base)

nybble_layer(reference backends/reference nybble_ir)
include(${PROJECT_SOURCE_DIR}/cmake/Vulkan.cmake)

add_library(nybble_backends STATIC backends/registry.cc)
target_link_libraries(nybble_backends PUBLIC nybble_reference nybble_vulkan)

nybble_layer(onnx onnx nybble_ir)
nybble_layer(passes passes nybble_ir)
nybble_layer(runtime runtime nybble_backends nybble_onnx nybble_passes)

add_subdirectory(harness)
add_subdirectory(cli)
if(NYBBLE_PYTHON)
  add_subdirectory(python)
endif()
