# The loops in cpu/simd/ are compiled with the other CPU kernels, once for each vector width.
file(GLOB sources CONFIGURE_DEPENDS *.cc cpu/*.cc)
add_library(nybble_training STATIC ${sources})
target_link_libraries(nybble_training PUBLIC nybble_cpu_kernels nybble_cuda_kernels)
target_compile_options(nybble_training PRIVATE -ftree-vectorize -fno-math-errno -fno-trapping-math)

add_subdirectory(cuda)
