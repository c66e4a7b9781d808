# Highway is used as headers alone: its library is shared-only, and serves run-time dispatch, which
# instruction_set.cc does instead.
find_path(NYBBLE_HIGHWAY_INCLUDE hwy/highway.h REQUIRED)

file(GLOB common_sources CONFIGURE_DEPENDS *.cc)
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cc)
file(GLOB integer_sources CONFIGURE_DEPENDS integer/*.cc)

add_library(nybble_cpu_kernels STATIC ${common_sources})
target_link_libraries(nybble_cpu_kernels PUBLIC nybble_base nybble_norm)
target_compile_options(nybble_cpu_kernels PRIVATE -ftree-vectorize -fno-math-errno -fno-trapping-math)
target_include_directories(nybble_cpu_kernels SYSTEM PRIVATE ${NYBBLE_HIGHWAY_INCLUDE})

# Compiles SOURCES into the namespace NAME. The instructions are enabled by pragmas, not by -m flags,
# so that none can reach an inline function that other files share.
function(nybble_kernel_build name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HIGHWAY;EXTRA" "SOURCES")
  set(target nybble_cpu_${name})
  string(TOUPPER ${name} upper_name)
  add_library(${target} OBJECT ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE nybble_base)
  target_include_directories(${target} SYSTEM PRIVATE ${NYBBLE_HIGHWAY_INCLUDE})
  target_compile_options(${target} PRIVATE -ffp-contract=off -falign-loops=32 -Wno-psabi)
  target_compile_definitions(${target} PRIVATE NYBBLE_BUILD=${name} NYBBLE_${upper_name})
  if(arg_HIGHWAY)
    target_compile_definitions(${target} PRIVATE HWY_BASELINE_TARGETS=${arg_HIGHWAY})
  endif()
  if(arg_EXTRA)
    target_compile_definitions(${target} PRIVATE NYBBLE_EXTRA_TARGET="${arg_EXTRA}")
  endif()
  target_sources(nybble_cpu_kernels PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

nybble_kernel_build(baseline SOURCES ${simd_sources} ${integer_sources})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  nybble_kernel_build(avx2 HIGHWAY HWY_AVX2 SOURCES ${simd_sources} ${integer_sources})
  nybble_kernel_build(avx_vnni HIGHWAY HWY_AVX2 EXTRA ",avxvnni" SOURCES ${integer_sources})
  nybble_kernel_build(avx512 HIGHWAY HWY_AVX3 SOURCES ${simd_sources} ${integer_sources})
  nybble_kernel_build(avx512_vnni HIGHWAY HWY_AVX3 EXTRA ",avx512vnni" SOURCES ${integer_sources})
  nybble_kernel_build(amx HIGHWAY HWY_AVX3 EXTRA ",avx512vnni" SOURCES integer/products.cc integer/peak.cc)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  nybble_kernel_build(neon_dot HIGHWAY HWY_NEON_WITHOUT_AES EXTRA "arch=armv8.2-a+dotprod" SOURCES ${integer_sources})
endif()
