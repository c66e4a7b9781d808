// The SPIR-V modules that manifest.cmake lists.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace nybble::vulkan {

enum class Shader {
#define NYBBLE_SHADER(name) name,
#include "kernels/vulkan/shader_list.inc"
#undef NYBBLE_SHADER
};

struct ShaderModule {
  std::string_view name;
  std::span<const uint32_t> code;
};

const ShaderModule& module_of(Shader shader);

// All shaders fit one pipeline layout.
constexpr uint32_t kBufferBindings = 8;
constexpr uint32_t kTextureBindings = 2;  // They follow, where the variant uses any.
constexpr uint32_t kPushConstantBytes = 128;

}  // namespace nybble::vulkan
