file(GLOB sources CONFIGURE_DEPENDS *.cc)
if(NOT NYBBLE_VULKAN)
  list(FILTER sources EXCLUDE REGEX vulkan.cc$)
endif()
add_library(nybble SHARED ${sources})
add_library(nybble::nybble ALIAS nybble)
target_include_directories(nybble PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(nybble PRIVATE nybble_generate)
target_compile_definitions(nybble PRIVATE NYBBLE_VERSION="${PROJECT_VERSION}")
set_target_properties(nybble PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
nybble_export_only(nybble exports.map)
