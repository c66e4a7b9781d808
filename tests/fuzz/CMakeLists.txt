add_library(nybble_fuzz STATIC EXCLUDE_FROM_ALL
            model_mutator.cc model_seeds.cc model_target.cc targets.cc tensor_memory.cc)
target_include_directories(nybble_fuzz PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(nybble_fuzz PUBLIC nybble_harness nybble_runtime)
target_link_options(nybble_fuzz PUBLIC -Wl,--wrap=aligned_alloc,--undefined=__wrap_aligned_alloc)

if(NOT NYBBLE_SANITIZE MATCHES fuzzer)
  target_compile_options(nybble_fuzz PRIVATE -O0)
  target_link_libraries(nybble_fuzz PRIVATE nybble_bench nybble_quantize)
  return()
endif()

# The few files that the readers need of two large layers.
find_package(nlohmann_json REQUIRED)
set(ZLIB_USE_STATIC_LIBS ON)
find_package(ZLIB REQUIRED)
set(readers quantize/npz.cc harness/bench/baseline.cc harness/bench/json.cc harness/bench/report.cc)
list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/src/)
target_sources(nybble_fuzz PRIVATE ${readers})
target_link_libraries(nybble_fuzz PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
nybble_precompile(nybble_fuzz)
# What the mutator does is no coverage of a reader.
set_source_files_properties(model_mutator.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all SKIP_PRECOMPILE_HEADERS ON)

add_executable(fuzzer libfuzzer.cc)
target_link_libraries(fuzzer PRIVATE nybble_fuzz)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
