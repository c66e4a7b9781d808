# What `cmake --install` lays out. No installed file names the prefix, so the tree can be moved.
# The library, headers and command are the default; `--component wheel` gives the Python package.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# nybble_install(TARGET FOLDER COMPONENT OPTION...). The products need only the C library, but
# conda-forge's compiler adds its own folder to their search paths, unknown to CMake.
function(nybble_install target folder component)
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder} COMPONENT ${component} ${exclusion})
  if(NYBBLE_SANITIZE OR NOT CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
    return()
  endif()
  install(CODE "
    set(folder \"${folder}\")
    cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
    file(RPATH_REMOVE FILE \"\$ENV{DESTDIR}\${folder}/$<TARGET_FILE_NAME:${target}>\")"
    COMPONENT ${component} ${exclusion})
endfunction()

nybble_install(nybble ${CMAKE_INSTALL_LIBDIR} nybble EXPORT nybble INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}
               RUNTIME COMPONENT nybble ARCHIVE COMPONENT nybble LIBRARY)
nybble_install(nybble_cli ${CMAKE_INSTALL_BINDIR} nybble)
foreach(module nybble_cuda_module nybble_ort_plugin)
  if(TARGET ${module})
    nybble_install(${module} ${CMAKE_INSTALL_LIBDIR} nybble)
  endif()
endforeach()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME nybble)
install(DIRECTORY include/nybble TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/nybble)
install(EXPORT nybble NAMESPACE nybble:: FILE nybbleConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(nybbleConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/nybbleConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT nybble.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@to_headers@

Name: nybble
Description: A small runtime for quantized ONNX models
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lnybble
]])
install(FILES ${PROJECT_BINARY_DIR}/nybble.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(NYBBLE_PYTHON)
  set(exclusion EXCLUDE_FROM_ALL)
  add_custom_target(wheel_contents)
  foreach(target nybble_python nybble_cli nybble_cuda_module nybble_ort_plugin)
    if(TARGET ${target})
      nybble_install(${target} nybble wheel)
      add_dependencies(wheel_contents ${target})
    endif()
  endforeach()
  install(DIRECTORY python/nybble DESTINATION . COMPONENT wheel ${exclusion} PATTERN __pycache__ EXCLUDE)
endif()
