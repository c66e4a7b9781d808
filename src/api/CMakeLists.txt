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
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Hidden visibility alone would still export the standard library's templates. The library is never
# unloaded, since a Vulkan device that it opened stays open until the process ends.
target_link_options(nybble PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
nybble_make_portable(nybble)
