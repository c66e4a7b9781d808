# Highway is used as headers alone: its library is shared-only, and serves run-time dispatch, which
# instruction_set.cc does instead.
find_path(NYBBLE_HIGHWAY_INCLUDE hwy/highway.h REQUIRED)

# The first are compiled once, the second for each vector width, and the third for each integer dot product.
file(GLOB common_sources CONFIGURE_DEPENDS *.cc elementwise/baseline_elements.cc)
file(GLOB simd_sources CONFIGURE_DEPENDS */*.cc ${PROJECT_SOURCE_DIR}/src/training/cpu/simd/*.cc)
file(GLOB integer_sources CONFIGURE_DEPENDS */integer_*.cc)
list(REMOVE_ITEM simd_sources ${common_sources} ${integer_sources} ${CMAKE_CURRENT_SOURCE_DIR}/gemm/clipped.cc
     ${CMAKE_CURRENT_SOURCE_DIR}/gemm/half_gemm.cc)
set_source_files_properties(${simd_sources} PROPERTIES UNITY_GROUP simd)
set_source_files_properties(${integer_sources} PROPERTIES UNITY_GROUP integer)

add_library(nybble_cpu_kernels STATIC ${common_sources})
target_link_libraries(nybble_cpu_kernels PUBLIC nybble_base)
target_compile_options(nybble_cpu_kernels PRIVATE -ftree-vectorize -fno-math-errno -fno-trapping-math)
target_include_directories(nybble_cpu_kernels SYSTEM PRIVATE ${NYBBLE_HIGHWAY_INCLUDE})

# Compiles SOURCES into the namespace NAME. The instructions are enabled by pragmas, not by -m flags,
# so that none can reach an inline function that other files share.
function(nybble_kernel_build name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HIGHWAY;EXTRA" "SOURCES")
  set(target nybble_cpu_${name})
  string(TOUPPER ${name} upper_name)
  add_library(${target} OBJECT ${arg_SOURCES})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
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
if(NOT NYBBLE_WIDE_KERNELS)
  target_compile_definitions(nybble_cpu_kernels PRIVATE NYBBLE_BASELINE_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  nybble_kernel_build(avx2 HIGHWAY HWY_AVX2 SOURCES ${simd_sources} ${integer_sources} gemm/clipped.cc)
  nybble_kernel_build(avx_vnni HIGHWAY HWY_AVX2 EXTRA ",avxvnni" SOURCES ${integer_sources})
  nybble_kernel_build(avx512 HIGHWAY HWY_AVX3 SOURCES ${simd_sources} ${integer_sources} gemm/clipped.cc)
  nybble_kernel_build(avx512_vnni HIGHWAY HWY_AVX3 EXTRA ",avx512vnni" SOURCES ${integer_sources})
  nybble_kernel_build(avx512_bf16 HIGHWAY HWY_AVX3 SOURCES gemm/half_gemm.cc)
  nybble_kernel_build(amx HIGHWAY HWY_AVX3 EXTRA ",avx512vnni" SOURCES ${integer_sources} gemm/half_gemm.cc)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  nybble_kernel_build(neon_dot HIGHWAY HWY_NEON_WITHOUT_AES EXTRA "arch=armv8.2-a+dotprod" SOURCES ${integer_sources})
  nybble_kernel_build(neon_i8mm HIGHWAY HWY_NEON_WITHOUT_AES EXTRA "arch=armv8.2-a+dotprod+i8mm" SOURCES ${integer_sources})
  nybble_kernel_build(neon_half HIGHWAY HWY_NEON_WITHOUT_AES EXTRA "arch=armv8.2-a+fp16" SOURCES gemm/half_gemm.cc)
endif()
