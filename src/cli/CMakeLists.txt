find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(nybble_cli ${sources})
set_target_properties(nybble_cli PROPERTIES OUTPUT_NAME nybble)
# Parsing arguments is not worth the half minute that optimising CLI11 takes.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS NYBBLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(nybble_cli PRIVATE nybble_bench nybble_check CLI11::CLI11)
nybble_make_portable(nybble_cli)
