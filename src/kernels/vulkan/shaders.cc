#include "kernels/vulkan/shaders.h"

namespace nybble::vulkan {
namespace {

#include "kernels/vulkan/shader_code.inc"

constexpr ShaderModule kModules[] = {
#define NYBBLE_SHADER(name) {#name, k##name},
#include "kernels/vulkan/shader_list.inc"
#undef NYBBLE_SHADER
};

}  // namespace

const ShaderModule& module_of(Shader shader) { return kModules[static_cast<int>(shader)]; }

}  // namespace nybble::vulkan
