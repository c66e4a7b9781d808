// What Vulkan does not tell of a family of GPUs.
#pragma once

#include <cstdint>
#include <string_view>

namespace nybble::vulkan {

struct DeviceProfile {
  int64_t subgroup_size = 0;  // To ask for, or 0 for the driver's own.
  int64_t registers = 64;     // The 32-bit words that a thread then has before it spills.
  // Floating-point operations a second that any product reaches on each core, even in a slow model.
  double sure_flops = 4e9;
  bool has_matrix_units = true;  // Else its cooperative matrices are emulated, or no faster than plain code.
  bool has_unreported_dot = false;  // Its dot products beat plain code, though it does not say so.
  bool limits_unrolling = false;    // Its compiler leaves a large loop rolled, whatever the shader asks.
  bool unrolls_products = false;    // It has the registers for that, and gains from it.
  bool needs_baseline = false;      // Its compiler cannot be trusted with more.
};

struct DeviceTraits {
  uint32_t vendor = 0;
  std::string_view name;
  int64_t least_subgroup_size = 0;
};

const DeviceProfile& profile_of(const DeviceTraits& traits);

}  // namespace nybble::vulkan
