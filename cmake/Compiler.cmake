set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Most of a file's time goes to the headers and their templates, so several files are compiled as one.
# Names in anonymous namespaces must therefore differ within a folder.
option(CMAKE_UNITY_BUILD "Compile several files as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)  # Lets checkouts share what ccache holds.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# -O3 only slows the build of code outside the kernels, which set their own level.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(NYBBLE_CCACHE ccache)
if(NYBBLE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${NYBBLE_CCACHE})
endif()

add_compile_options(-Wall -Wextra $<$<CXX_COMPILER_ID:GNU>:-Wshadow=local> -Wno-missing-field-initializers -ffunction-sections)
add_link_options(LINKER:$<IF:$<PLATFORM_ID:Darwin>,-dead_strip,--gc-sections>)
if(MINGW)
  # GCC spills vectors to a stack that Windows aligns to only 16 bytes.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move> -Wa,-mbig-obj)
  add_compile_definitions(NOMINMAX _USE_MATH_DEFINES _WIN32_WINNT=0x0A00)
  add_link_options(-static LINKER:--stack,8388608)
  # The names that MSVC expects.
  set(CMAKE_SHARED_LIBRARY_PREFIX "")
  set(CMAKE_SHARED_MODULE_PREFIX "")
  set(CMAKE_IMPORT_LIBRARY_PREFIX "")
  set(CMAKE_IMPORT_LIBRARY_SUFFIX .lib)
endif()
if(NYBBLE_WERROR)
  add_compile_options(-Werror)
endif()

if(NYBBLE_SANITIZE)
  add_compile_options(-fsanitize=${NYBBLE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${NYBBLE_SANITIZE})
endif()

# Lets a product run on distributions whose C++ library is older than the compiler's.
function(nybble_make_portable target)
  if(LINUX AND NOT NYBBLE_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL)
  endif()
endfunction()

# Hidden visibility alone would still export the standard library's templates from an ELF library. It is
# never unloaded, since a Vulkan device that it opened stays open until the process ends.
function(nybble_export_only target map)
  if(LINUX)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${map})
    target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${map} LINKER:-z,nodelete)
  endif()
  nybble_make_portable(${target})
endfunction()
