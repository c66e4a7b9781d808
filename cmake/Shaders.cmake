# Compiles GLSL to SPIR-V, validates it, and embeds it in nybble_vulkan_shaders.
find_program(NYBBLE_GLSLC glslc REQUIRED)
find_program(NYBBLE_SPIRV_VAL spirv-val REQUIRED)

set(shader_sources ${PROJECT_SOURCE_DIR}/src/kernels/vulkan)
set(shader_root ${PROJECT_BINARY_DIR}/generated)
set(shader_folder ${shader_root}/kernels/vulkan)

# Gives shaders the values of a C++ enum: Opcode::Add becomes Opcode_Add.
function(nybble_shader_enum name header)
  set(path ${PROJECT_SOURCE_DIR}/src/${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(REGEX REPLACE "//[^\n]*" "" text "${text}")
  string(REGEX MATCH "enum class ${name}[^{]*{([^}]*)}" text "${text}")
  string(REGEX MATCHALL "[A-Za-z0-9]+( = [0-9]+)?" members "${CMAKE_MATCH_1}")
  set(value 0)
  foreach(member IN LISTS members)
    if(member MATCHES "(.*) = (.*)")
      set(member ${CMAKE_MATCH_1})
      set(value ${CMAKE_MATCH_2})
    endif()
    string(APPEND shader_enums "const uint ${name}_${member} = ${value};\n")
    math(EXPR value "${value} + 1")
  endforeach()
  return(PROPAGATE shader_enums)
endfunction()

# nybble_shader(NAME SOURCE MACRO...) builds SOURCE.comp as Shader::NAME.
function(nybble_shader name source)
  set(vulkan vulkan1.1)
  if(WORKGROUP_MATRIX IN_LIST ARGN)
    set(vulkan vulkan1.3)
  endif()
  set(level -O)
  if(SPELLED_OUT IN_LIST ARGN)
    set(level -O0)  # Inlining would copy the interpreter for each instruction.
  endif()
  list(TRANSFORM ARGN PREPEND -D)
  set(module ${shader_folder}/${name}.spv)
  add_custom_command(
    OUTPUT ${module}.inc
    COMMAND ${NYBBLE_GLSLC} --target-env=${vulkan} ${level} -Werror ${ARGN} -I ${shader_folder} -I ${shader_sources}
            -I ${PROJECT_SOURCE_DIR}/src
            -MD -MF ${module}.d -MT ${module}.inc ${shader_sources}/${source}.comp -o ${module}
    COMMAND ${NYBBLE_SPIRV_VAL} --target-env ${vulkan} ${module}
    COMMAND ${CMAKE_COMMAND} -DMODULE=${module} -P ${PROJECT_SOURCE_DIR}/cmake/EmbedShader.cmake
    DEPENDS ${shader_sources}/${source}.comp ${PROJECT_SOURCE_DIR}/cmake/EmbedShader.cmake
    DEPFILE ${module}.d
    COMMENT "Compiling shader ${name}"
    VERBATIM)
  list(APPEND shader_outputs ${module}.inc)
  string(APPEND shader_list "NYBBLE_SHADER(${name})\n")
  string(APPEND shader_code "constexpr uint32_t k${name}[] = {\n#include \"${name}.spv.inc\"\n};\n")
  return(PROPAGATE shader_outputs shader_list shader_code)
endfunction()

include(${shader_sources}/manifest.cmake)

file(CONFIGURE OUTPUT ${shader_folder}/enums.glsl CONTENT "${shader_enums}")
file(CONFIGURE OUTPUT ${shader_folder}/shader_list.inc CONTENT "${shader_list}")
file(CONFIGURE OUTPUT ${shader_folder}/shader_code.inc CONTENT "${shader_code}")
add_custom_target(shaders DEPENDS ${shader_outputs})
add_dependencies(generated shaders)

nybble_layer(vulkan_shaders ${shader_sources})
target_include_directories(nybble_vulkan_shaders PUBLIC ${shader_root})
add_dependencies(nybble_vulkan_shaders shaders)
