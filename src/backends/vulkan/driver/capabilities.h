// What a device offers, and the part of it that each variant of the shaders may use.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/vulkan/driver/instance.h"
#include "backends/vulkan/driver/profile.h"

namespace nybble::vulkan {

// A multiple of every device's alignment for buffer offsets.
constexpr int64_t kAlignment = nybble::Device::kAlignment;

struct MatrixShape {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth_bytes = 0;

  bool operator==(const MatrixShape&) const = default;
};

// All that the choice of kernels depends on. The defaults are the least that Vulkan 1.1 promises.
struct Capabilities {
  int64_t largest_range = int64_t{1} << 27;  // Of one binding, in bytes.
  int64_t shared_bytes = 16384;
  int64_t threads = 128;  // In a workgroup; a power of two.
  int64_t cores = 8;      // The processors that each run workgroups; a guess where it is not reported.
  bool software = false;
  DeviceProfile profile;
  bool unified_memory = false;   // Shaders reach the host's memory as fast as their own.
  bool keeps_specials = false;   // Shaders can ask that infinities, NaNs and signed zeros be honoured.
  int64_t largest_image = 4096;  // Texels along either axis.
  bool textures = false;         // Quantized weights and their scales are kept in images.
  int64_t subgroup_size = 0;     // Nonzero if it can be fixed and shuffles work.
  bool integer_dot = false;
  bool mixed_dot = false;  // It is fast only with one operand unsigned.
  std::optional<MatrixShape> int8_matrix;
  std::optional<MatrixShape> half_matrix;  // With float32 sums.
  bool has_fragments = false;              // The matrices and subgroups that fragments.glsl needs.
  std::optional<MatrixShape> bfloat_matrix;
  bool workgroup_matrices = false;  // Those of VK_NV_cooperative_matrix2, in the same types.

  std::optional<MatrixShape> matrix_for(DType operands) const {
    if (operands == DType::F32) return {};
    return operands == DType::F16 ? half_matrix : operands == DType::BF16 ? bfloat_matrix : int8_matrix;
  }
};

struct CompiledPipeline {
  std::string description;  // The shader's name, and then its threads and constants.
  double seconds = 0;
  std::map<std::string, double> statistics;  // In the driver's own words.
};

struct Adapter {
  VkPhysicalDevice handle = nullptr;
  VkPhysicalDeviceProperties properties{};
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  bool requests_subgroup_size = false;  // Otherwise the device has only one.
  bool is_portability_subset = false;   // As MoltenVK is.
  Capabilities capabilities;
  DeviceInfo info;
  // If set, it hears of each pipeline, on any thread. The driver must be one that tells statistics.
  std::function<void(const CompiledPipeline&)> on_compiled;
};

// The devices that can run the backend. Throws if there are none.
std::vector<Adapter> find_adapters(const Instance& instance);

// A device that an application has opened with `created_with`. Without that, no feature is taken to be on.
Adapter adapter_of(const Instance& instance, VkPhysicalDevice handle, uint32_t queue_family,
                   const VkDeviceCreateInfo* created_with);

// The device and variant that the options or the environment name, or else the best. Its
// capabilities are cut to that variant's.
Adapter choose_adapter(std::vector<Adapter> adapters, const BackendOptions& options);

// Enables what the adapter's capabilities need, and no more.
Owned<VkDevice> create_device(const Api& api, const Adapter& adapter);

}  // namespace nybble::vulkan
