# A port is a folder under os/. It implements os/*.h, and the headers here that have no .cc file of their own.
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
if(NOT IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/os/${system})
  message(FATAL_ERROR "nybble has no port to ${CMAKE_SYSTEM_NAME}: there is no src/base/os/${system}")
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cc os/${system}/*.cc)
add_library(nybble_base STATIC ${sources})
target_include_directories(nybble_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(nybble_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
nybble_precompile(nybble_base)

# Both are used as headers alone.
find_path(NYBBLE_UTFCPP_INCLUDE utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
find_path(NYBBLE_XXHASH_INCLUDE xxhash.h REQUIRED)
target_include_directories(nybble_base SYSTEM PRIVATE ${NYBBLE_UTFCPP_INCLUDE} ${NYBBLE_XXHASH_INCLUDE})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  find_package(CpuFeatures REQUIRED)
  target_link_libraries(nybble_base PRIVATE CpuFeatures::cpu_features)
endif()
