# The CUDA module's own source, compiled for the CPU against the headers in this folder.
set(source ${PROJECT_SOURCE_DIR}/src/training/cuda/module/module.cu)
add_library(nybble_cuda_emulated MODULE EXCLUDE_FROM_ALL ${source} runtime.cc threads.cc)
set_target_properties(nybble_cuda_emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(nybble_cuda_emulated PRIVATE . ${PROJECT_SOURCE_DIR}/src)
# The sanitizers cannot follow fibers. A misaligned vector, which x86 might let pass, traps as on a GPU.
target_compile_options(nybble_cuda_emulated PRIVATE -fno-sanitize=all -Wno-unknown-pragmas)
set(options -O1 -fno-strict-aliasing -fsanitize=alignment,bounds,integer-divide-by-zero,signed-integer-overflow
            -fsanitize-undefined-trap-on-error -Wno-maybe-uninitialized)
set_source_files_properties(${source} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
nybble_make_portable(nybble_cuda_emulated)
add_dependencies(tests nybble_cuda_emulated)
