find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(nybble_cli ${sources})
set_target_properties(nybble_cli PROPERTIES OUTPUT_NAME nybble)
# Parsing arguments and printing are not worth the minute that optimising them takes.
target_compile_options(nybble_cli PRIVATE -O0)
target_compile_definitions(nybble_cli PRIVATE NYBBLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(nybble_cli PRIVATE nybble_bench nybble_check CLI11::CLI11)
nybble_make_portable(nybble_cli)
