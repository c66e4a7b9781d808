if(NYBBLE_GTEST_SOURCE)  # For a cross build.
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  add_subdirectory(${NYBBLE_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL SYSTEM)
  include_directories(SYSTEM BEFORE ${NYBBLE_GTEST_SOURCE}/googletest/include)  # The toolchain has another.
else()
  find_package(GTest REQUIRED)
endif()
add_custom_target(tests)

nybble_layer(test_support support nybble_generate GTest::gtest)
set_target_properties(nybble_test_support PROPERTIES EXCLUDE_FROM_ALL ON)
set_source_files_properties(support/system.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # For its macros.
target_compile_definitions(nybble_test_support PRIVATE NYBBLE_HAS_VULKAN="${NYBBLE_VULKAN}")
target_include_directories(nybble_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

nybble_test(harness harness nybble_harness)
nybble_test(vulkan backends/vulkan nybble_vulkan)
set_tests_properties(vulkan PROPERTIES LABELS slow)  # Software Vulkan compiles shaders slowly.
add_executable(compile_pipelines EXCLUDE_FROM_ALL drivers/main.cc)
target_link_libraries(compile_pipelines PRIVATE nybble_generate)
nybble_test(cpu "backends/cpu;training/cpu")
nybble_test(every_backend backends/every)
nybble_test(bench harness/bench nybble_bench)

add_executable(faulty_check EXCLUDE_FROM_ALL harness/faulty_check/main.cc)
target_compile_options(faulty_check PRIVATE -O0)
target_link_libraries(faulty_check PRIVATE nybble_check)
add_dependencies(tests faulty_check)
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
nybble_test(core "base;ir;runtime")
nybble_test(system base/${system})
nybble_test(session runtime/session nybble_harness)
target_link_options(session_test PRIVATE LINKER:--wrap=__cxa_throw)

# It sees only the public headers and the shared library. The harness writes its models.
nybble_test(api api nybble nybble_harness)
set_source_files_properties(api/models.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(api_test SYSTEM PRIVATE ${NYBBLE_VULKAN_INCLUDE})

nybble_test(threads runtime/threads nybble_harness)

# A Vulkan device stays open until the process ends, so its driver's memory would be reported as leaked.
set_tests_properties(api core every_backend vulkan threads PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)

# The rest stand in for parts of Linux.
if(NOT LINUX)
  return()
endif()

# The same tests run on the emulated CUDA module, and on a GPU if there is one.
add_subdirectory(training/cuda_emulation)
nybble_test(cuda training/cuda nybble_bench)
set_tests_properties(cuda PROPERTIES ENVIRONMENT NYBBLE_CUDA_MODULE=$<TARGET_FILE:nybble_cuda_emulated>)
add_test(NAME cuda_gpu COMMAND cuda_test --gtest_brief=1 --gtest_filter=-CudaPlan.*)
set_tests_properties(cuda_gpu PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  ] 0 tests")

add_subdirectory(fuzz)
nybble_test(robust fuzz/robust nybble_fuzz nybble_harness)

add_library(failing_loader SHARED EXCLUDE_FROM_ALL faults/vulkan_loader.cc)
target_include_directories(failing_loader SYSTEM PRIVATE ${NYBBLE_VULKAN_INCLUDE})
target_link_libraries(failing_loader PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(failing_loader PROPERTIES OUTPUT_NAME vulkan SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY faults)
add_library(failing_disk SHARED EXCLUDE_FROM_ALL faults/failing_disk.cc)
target_link_libraries(failing_disk PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(failing_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY faults)
add_dependencies(tests failing_loader failing_disk)
