# Only ONNX Runtime's headers are needed: the program that loads the plugin hands it the functions.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
          HINTS ENV NYBBLE_ONNXRUNTIME_PREFIX
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(WARNING "The plugin for ONNX Runtime is left out: set ONNXRUNTIME_INCLUDE_DIR to the headers of 1.24 or later")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(nybble_ort_plugin MODULE ${sources})
target_include_directories(nybble_ort_plugin SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(nybble_ort_plugin PRIVATE nybble_runtime)
target_compile_definitions(nybble_ort_plugin PRIVATE ORT_API_MANUAL_INIT NYBBLE_VERSION="${PROJECT_VERSION}")
set_target_properties(nybble_ort_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
nybble_export_only(nybble_ort_plugin exports.map)

# The build folder's Python package holds it as the wheel does.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/nybble)
file(CREATE_LINK ../../lib/libnybble_ort_plugin.so ${PROJECT_BINARY_DIR}/python/nybble/libnybble_ort_plugin.so SYMBOLIC)
