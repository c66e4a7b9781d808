// Lets a header declare a shader's specialization constants and parameters once, for the host and the shader.
//
// The host gets a structure of each kind, and fills it in by name. The shader gets globals.
#ifndef NYBBLE_KERNELS_VULKAN_INTERFACE_H
#define NYBBLE_KERNELS_VULKAN_INTERFACE_H

#ifdef __cplusplus

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace nybble::vulkan {

// A shader's 32 bits, from any number or enumerator.
struct Word {
  uint32_t bits = 0;

  Word() = default;
  Word(float value) : bits(std::bit_cast<uint32_t>(value)) {}
  template <class T>
    requires(std::is_integral_v<T> || std::is_enum_v<T>)
  Word(T value) : bits(static_cast<uint32_t>(value)) {}
};

template <uint32_t kId>
struct Specialization {
  uint32_t id = kId;
  Word value;

  Specialization() = default;
  template <class T>
  Specialization(T given) : value(given) {}
};

}  // namespace nybble::vulkan

#define NYBBLE_CONSTANTS(name) \
  namespace nybble::vulkan {   \
  struct name {
#define NYBBLE_CONSTANT(id, type, name) Specialization<id> name;
#define NYBBLE_END_CONSTANTS \
  }                          \
  ;                          \
  }
#define NYBBLE_PARAMETERS(name) NYBBLE_CONSTANTS(name)
#define NYBBLE_NUMBER(type, name) Word name;
#define NYBBLE_FIELD(type, host_type, name) host_type name{};
#define NYBBLE_END_PARAMETERS NYBBLE_END_CONSTANTS

#else

#define NYBBLE_CONSTANTS(name)
#define NYBBLE_CONSTANT(id, type, name) layout(constant_id = id) const type name = type(1);
#define NYBBLE_END_CONSTANTS
#define NYBBLE_PARAMETERS(name) layout(push_constant) uniform name {
#define NYBBLE_NUMBER(type, name) type name;
#define NYBBLE_FIELD(type, host_type, name) type name;
#define NYBBLE_END_PARAMETERS \
  }                           \
  ;

#endif
#endif
