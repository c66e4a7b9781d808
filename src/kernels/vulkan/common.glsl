// Every shader starts with this. Specialization constants 0 and 1 are set for all of them.
#extension GL_EXT_control_flow_attributes : require
#if defined(SUBGROUPS) || defined(MATRIX)
#extension GL_KHR_shader_subgroup_basic : require
#endif
#ifdef SUBGROUPS
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#ifdef MATRIX
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#endif
#ifdef WORKGROUP_MATRIX
#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef BFLOAT
#extension GL_EXT_bfloat16 : require
#endif
#if defined(MATRIX) && !defined(INTEGER)
#extension GL_EXT_spirv_intrinsics : require
// RoundingModeRTE for float16, without which a conversion may round toward zero.
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 16);
#endif
#ifdef TEXTURE
#extension GL_EXT_samplerless_texture_functions : require
#endif

#include "enums.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint THREADS = 1;  // A power of two, but for flash_fragments.comp.
layout(constant_id = 1) const uint SUBGROUP_SIZE = 1;

#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]

// Workgroups are spread over two axes, since one holds only 65,535. The last few may be surplus.
uint group_index() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

uint thread_index() {
#ifdef SUBGROUPS
  // Nothing else promises that a subgroup's threads are neighbours.
  return gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID;
#else
  return gl_LocalInvocationID.x;
#endif
}

uint global_index() { return group_index() * THREADS + thread_index(); }

uint ceil_div(uint a, uint b) { return (a + b - 1) / b; }

// a / b, several times faster, given the host's `inverse_of(b)`.
uint quotient(uint a, uint b, uint inverse) {
  uint estimate, low;
  umulExtended(a, inverse, estimate, low);
  return estimate + uint(a - estimate * b >= b);
}
