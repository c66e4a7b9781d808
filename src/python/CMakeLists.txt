if(CMAKE_CROSSCOMPILING)  # The caller names Python's headers and libraries, nanobind_ROOT and NB_SUFFIX_S.
  find_package(Python 3.12 REQUIRED COMPONENTS Development.Module Development.SABIModule)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/nybble)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(nybble_python STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NOSTRIP ${sources})
get_target_property(nanobind_library nybble_python LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_library} PRIVATE -w)
set_target_properties(nybble_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(nybble_python PRIVATE NYBBLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(nybble_python PRIVATE nybble_generate nybble_quantize nybble_harness)
nybble_make_portable(nybble_python)

# The build folder holds an importable package: the module, beside links to the Python files.
file(GLOB scripts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/nybble/*.py* ${PROJECT_SOURCE_DIR}/python/nybble/torch
     ${PROJECT_SOURCE_DIR}/python/nybble/ort)
file(MAKE_DIRECTORY ${package})
foreach(script ${scripts})
  cmake_path(GET script FILENAME name)
  file(CREATE_LINK ${script} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/nybble ${package}/nybble SYMBOLIC)
