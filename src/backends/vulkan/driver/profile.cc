#include "backends/vulkan/driver/profile.h"

#include <algorithm>
#include <array>

namespace nybble::vulkan {
namespace {

constexpr uint32_t kAmd = 0x1002, kApple = 0x106B, kIntel = 0x8086, kNvidia = 0x10DE, kQualcomm = 0x5143;
constexpr uint32_t kMesa = 0x10005;

constexpr int64_t kUnlimited = 1 << 20;

struct Family {
  DeviceTraits traits;  // A part of the name is enough, and a zero matches anything.
  DeviceProfile profile;
};

// The first that matches counts. `./dev test --preset drivers` checks the registers.
constexpr auto kFamilies = std::to_array<Family>({
    // The tilings' costs were measured on it, with whatever they spill.
    {{kNvidia},
     {.registers = kUnlimited, .sure_flops = 64e9, .limits_unrolling = true, .unrolls_products = true}},
    {{kAmd}, {.registers = 256, .sure_flops = 32e9}},
    {{kIntel, "(HSW"}, {.registers = 112, .needs_baseline = true}},
    {{kIntel, "(IVB"}, {.registers = 112, .needs_baseline = true}},
    {{kIntel, "(BYT"}, {.registers = 112, .needs_baseline = true}},
    // A subgroup has 128 registers of the narrowest width, so a wider one leaves each thread fewer.
    // Mesa, whose names these are, spills the sums of even one matrix product.
    {{kIntel, "(LNL"},
     {.subgroup_size = 16, .registers = 118, .sure_flops = 32e9, .has_matrix_units = false}},
    {{kIntel, "(BMG"},
     {.subgroup_size = 16, .registers = 118, .sure_flops = 32e9, .has_matrix_units = false}},
    {{kIntel, "", 16}, {.subgroup_size = 16, .registers = 118, .sure_flops = 32e9}},
    {{kIntel}, {.subgroup_size = 8, .registers = 118, .sure_flops = 8e9, .has_matrix_units = false}},
    {{kQualcomm}, {.registers = 96}},
    {{kApple}, {.registers = 128, .sure_flops = 32e9}},
    {{kMesa},
     {.registers = kUnlimited, .sure_flops = 1e9, .has_matrix_units = false, .has_unreported_dot = true}},
    {},
});

}  // namespace

const DeviceProfile& profile_of(const DeviceTraits& traits) {
  return std::ranges::find_if(kFamilies,
                              [&](const Family& family) {
                                const DeviceTraits& wanted = family.traits;
                                return (wanted.vendor == 0 || wanted.vendor == traits.vendor) &&
                                       traits.name.find(wanted.name) != std::string_view::npos &&
                                       (wanted.least_subgroup_size == 0 ||
                                        wanted.least_subgroup_size == traits.least_subgroup_size);
                              })
      ->profile;
}

}  // namespace nybble::vulkan
