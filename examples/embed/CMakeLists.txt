# Builds against an installed nybble: cmake -S examples/embed -B build/embed -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(embed_nybble LANGUAGES C CXX)

find_package(nybble 0.1 REQUIRED)

add_executable(best_class_c best_class.c)
target_link_libraries(best_class_c PRIVATE nybble::nybble)

add_executable(best_class_cpp best_class.cc)
target_compile_features(best_class_cpp PRIVATE cxx_std_17)
target_link_libraries(best_class_cpp PRIVATE nybble::nybble)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE nybble::nybble)
