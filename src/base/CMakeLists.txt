# A port is a folder under os/. It implements os/*.h, and the headers here that have no .cc file of their own.
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
if(NOT IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/os/${system})
  message(FATAL_ERROR "nybble has no port to ${CMAKE_SYSTEM_NAME}: there is no src/base/os/${system}")
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cc os/${system}/*.cc)
if(UNIX)
  file(GLOB posix_sources CONFIGURE_DEPENDS os/posix/*.cc)
  list(APPEND sources ${posix_sources})
endif()
add_library(nybble_base STATIC ${sources})
target_include_directories(nybble_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(nybble_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
nybble_precompile(nybble_base)
if(WIN32)
  nybble_compile_apart(nybble_base windows -DWIN32_LEAN_AND_MEAN os/windows/*.cc)  # Its macros reach no other file.
endif()

# Both are used as headers alone.
find_path(NYBBLE_UTFCPP_INCLUDE utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
find_path(NYBBLE_XXHASH_INCLUDE xxhash.h REQUIRED)
target_include_directories(nybble_base SYSTEM PRIVATE ${NYBBLE_UTFCPP_INCLUDE} ${NYBBLE_XXHASH_INCLUDE})
