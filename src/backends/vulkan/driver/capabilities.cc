#include "backends/vulkan/driver/capabilities.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "kernels/vulkan/shaders.h"

namespace nybble::vulkan {
namespace {

constexpr const char* kPortabilitySubset = "VK_KHR_portability_subset";  // Only the beta header names it.

// The optional features, as structures to query or to enable.
struct Features {
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceVulkanMemoryModelFeatures memory_model{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES};
  VkPhysicalDeviceShaderFloat16Int8Features small_types{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
  VkPhysicalDeviceCooperativeMatrix2FeaturesNV matrix2{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV};
  VkPhysicalDevice16BitStorageFeatures short_storage{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES};
  bool float_controls = false;  // An extension with no features.

  // Those that the workgroup shaders use.
  std::array<VkBool32*, 7> workgroup_features() {
    return {&matrix2.cooperativeMatrixWorkgroupScope,       &matrix2.cooperativeMatrixFlexibleDimensions,
            &matrix2.cooperativeMatrixReductions,           &matrix2.cooperativeMatrixConversions,
            &matrix2.cooperativeMatrixPerElementOperations, &matrix2.cooperativeMatrixTensorAddressing,
            &short_storage.storageBuffer16BitAccess};
  }

  // Calls visit(structure, extension, needed) for each.
  template <class Visit>
  void for_each(const Capabilities& used, Visit visit) {
    const bool matrices = used.int8_matrix || used.half_matrix;
    visit(subgroups, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, used.subgroup_size != 0);
    visit(dot, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, used.integer_dot);
    visit(matrix, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, matrices);
    visit(memory_model, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, matrices);
    visit(small_types, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, matrices);
    visit(bfloat, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, used.bfloat_matrix.has_value());
    visit(matrix2, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME, used.workgroup_matrices);
    visit(short_storage, VK_KHR_16BIT_STORAGE_EXTENSION_NAME, used.workgroup_matrices);
  }
};

struct Properties {
  VkPhysicalDeviceSubgroupProperties subgroups{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlProperties sizes{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderIntegerDotProductProperties dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in.
  VkPhysicalDeviceDriverProperties driver{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): likewise.
  VkPhysicalDeviceFloatControlsProperties floats{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCorePropertiesAMD amd{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD};
  VkPhysicalDeviceMaintenance3Properties memory{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  bool is_portability_subset = false;
};

// A structure stays zero where the device lacks its extension.
void query(const Api& api, VkPhysicalDevice device, Features& features, Properties& properties) {
  const auto extensions = enumerate<VkExtensionProperties>([&](uint32_t* count, VkExtensionProperties* list) {
    check(api.vkEnumerateDeviceExtensionProperties(device, nullptr, count, list), "list extensions");
  });
  auto has = [&](std::string_view name) {
    return std::ranges::any_of(extensions, [&](const auto& found) { return name == found.extensionName; });
  };
  VkPhysicalDeviceFeatures2 all_features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  features.for_each({}, [&](auto& structure, const char* extension, bool) {
    if (has(extension)) chain(all_features, structure);
  });
  api.vkGetPhysicalDeviceFeatures2(device, &all_features);

  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  chain(all, properties.subgroups);
  chain(all, properties.memory);
  properties.is_portability_subset = has(kPortabilitySubset);
  if (has(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) chain(all, properties.sizes);
  if (has(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) chain(all, properties.dot);
  features.float_controls = has(VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME);
  if (features.float_controls) chain(all, properties.floats);
  if (has(VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME)) chain(all, properties.driver);
  if (has(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) chain(all, properties.nvidia);
  if (has(VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) chain(all, properties.amd);
  api.vkGetPhysicalDeviceProperties2(device, &all);
}

// The matrices, up to 16 by 16, that multiply `operand` into `sum`.
std::vector<MatrixShape> matrices_of(const Api& api, VkPhysicalDevice device, VkComponentTypeKHR operand,
                                     int64_t operand_bytes, VkComponentTypeKHR sum) {
  std::vector<MatrixShape> shapes;
  auto list = [&](uint32_t* count, VkCooperativeMatrixPropertiesKHR* offers) {
    check(api.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(device, count, offers), "list matrix shapes");
  };
  auto within = [](uint64_t size, uint64_t low, uint64_t high) {
    return std::has_single_bit(size) && size >= low && size <= high;
  };
  for (const auto& offer : enumerate<VkCooperativeMatrixPropertiesKHR>(
           list,
           {.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR, .scope = VK_SCOPE_SUBGROUP_KHR})) {
    const MatrixShape shape{offer.MSize, offer.NSize, offer.KSize * operand_bytes};
    const bool usable = offer.scope == VK_SCOPE_SUBGROUP_KHR && offer.AType == operand &&
                        offer.BType == operand && offer.CType == sum && offer.ResultType == sum &&
                        !offer.saturatingAccumulation && within(shape.rows, 4, 16) &&
                        within(shape.columns, 4, 16) && within(shape.depth_bytes, 8, 64);
    if (usable) shapes.push_back(shape);
  }
  return shapes;
}

std::optional<MatrixShape> largest_of(const std::vector<MatrixShape>& shapes) {
  auto volume = [](const MatrixShape& shape) { return shape.rows * shape.columns * shape.depth_bytes; };
  return shapes.empty() ? std::nullopt : std::optional(std::ranges::max(shapes, {}, volume));
}

// Since Vulkan 1.2, a feature may also be turned on in the structure of the version that adopted it.
Features enabled_by(const VkDeviceCreateInfo* info) {
  Features features;
  for (uint32_t i = 0; info != nullptr && i < info->enabledExtensionCount; ++i)
    features.float_controls |=
        std::string_view(info->ppEnabledExtensionNames[i]) == VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME;
  const auto* link = info != nullptr ? static_cast<const VkBaseInStructure*>(info->pNext) : nullptr;
  for (; link != nullptr; link = link->pNext) {
    features.for_each({}, [&]<class T>(T& structure, const char*, bool) {
      if (link->sType == structure.sType) structure = *reinterpret_cast<const T*>(link);
    });
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES) {
      const auto& core = *reinterpret_cast<const VkPhysicalDeviceVulkan12Features*>(link);
      features.memory_model.vulkanMemoryModel = core.vulkanMemoryModel;
      features.memory_model.vulkanMemoryModelDeviceScope = core.vulkanMemoryModelDeviceScope;
      features.small_types.shaderFloat16 = core.shaderFloat16;
      features.small_types.shaderInt8 = core.shaderInt8;
      features.float_controls = true;
    } else if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES) {
      const auto& core = *reinterpret_cast<const VkPhysicalDeviceVulkan13Features*>(link);
      features.subgroups.subgroupSizeControl = core.subgroupSizeControl;
      features.subgroups.computeFullSubgroups = core.computeFullSubgroups;
      features.dot.shaderIntegerDotProduct = core.shaderIntegerDotProduct;
    }
  }
  return features;
}

// With `enabled`, those features stand in for the ones that the device offers.
void describe(const Api& api, Adapter& adapter, const std::optional<Features>& enabled = {}) {
  Features features;
  Properties properties;
  query(api, adapter.handle, features, properties);
  if (enabled) features = *enabled;
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  Capabilities& offer = adapter.capabilities;
  offer.software = adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  offer.profile = profile_of(
      {adapter.properties.vendorID, adapter.properties.deviceName, properties.sizes.minSubgroupSize});
  offer.unified_memory = adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  offer.keeps_specials = features.float_controls && properties.floats.shaderSignedZeroInfNanPreserveFloat32;
  adapter.is_portability_subset = properties.is_portability_subset;
  // Shaders index with 32 bits, sometimes signed.
  const uint64_t largest = std::min<uint64_t>(
      {limits.maxStorageBufferRange, properties.memory.maxMemoryAllocationSize, uint64_t{1} << 31});
  offer.largest_range = static_cast<int64_t>(largest) / kAlignment * kAlignment;
  offer.largest_image = limits.maxImageDimension2D;
  offer.shared_bytes = limits.maxComputeSharedMemorySize;
  offer.threads = std::bit_floor(
      std::min({limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024U}));
  const auto& amd = properties.amd;
  const int64_t cores = properties.nvidia.shaderSMCount + amd.shaderEngineCount *
                                                              amd.shaderArraysPerEngineCount *
                                                              amd.computeUnitsPerShaderArray;
  if (adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) offer.cores = 32;
  if (cores > 0) offer.cores = cores;

  const auto& sizes = properties.sizes;
  adapter.requests_subgroup_size = features.subgroups.subgroupSizeControl &&
                                   (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT);
  if (features.subgroups.computeFullSubgroups &&
      (adapter.requests_subgroup_size || sizes.minSubgroupSize == sizes.maxSubgroupSize) &&
      (properties.subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT)) {
    const int64_t wanted = offer.profile.subgroup_size;
    const bool is_offered = wanted >= sizes.minSubgroupSize && wanted <= sizes.maxSubgroupSize;
    offer.subgroup_size = is_offered ? wanted : properties.subgroups.subgroupSize;
    offer.threads = std::min<int64_t>(
        offer.threads, std::bit_floor<uint64_t>(offer.subgroup_size * sizes.maxComputeWorkgroupSubgroups));
  }
  const bool has_signed_dot =
      properties.dot.integerDotProduct4x8BitPackedSignedAccelerated || offer.profile.has_unreported_dot;
  offer.mixed_dot = !has_signed_dot && properties.dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
  offer.integer_dot = features.dot.shaderIntegerDotProduct && (has_signed_dot || offer.mixed_dot);
  if (offer.subgroup_size != 0 && features.matrix.cooperativeMatrix &&
      features.memory_model.vulkanMemoryModel && features.memory_model.vulkanMemoryModelDeviceScope &&
      features.small_types.shaderFloat16 && features.small_types.shaderInt8) {
    offer.int8_matrix = largest_of(
        matrices_of(api, adapter.handle, VK_COMPONENT_TYPE_SINT8_KHR, 1, VK_COMPONENT_TYPE_SINT32_KHR));
    std::vector<MatrixShape> halves;
    if (features.float_controls && properties.floats.shaderRoundingModeRTEFloat16)
      halves =
          matrices_of(api, adapter.handle, VK_COMPONENT_TYPE_FLOAT16_KHR, 2, VK_COMPONENT_TYPE_FLOAT32_KHR);
    offer.half_matrix = largest_of(halves);
    if (offer.half_matrix && features.bfloat.shaderBFloat16Type &&
        features.bfloat.shaderBFloat16CooperativeMatrix) {
      offer.bfloat_matrix = largest_of(
          matrices_of(api, adapter.handle, VK_COMPONENT_TYPE_BFLOAT16_KHR, 2, VK_COMPONENT_TYPE_FLOAT32_KHR));
    }
    // An application's instance may be older than the Vulkan 1.3 that those shaders need.
    offer.workgroup_matrices =
        offer.half_matrix && !enabled && adapter.properties.apiVersion >= VK_API_VERSION_1_3 &&
        std::ranges::all_of(features.workgroup_features(), [](const VkBool32* on) { return *on; });
    offer.has_fragments = offer.subgroup_size == 32 && offer.threads >= 512 && offer.shared_bytes >= 32768 &&
                          std::ranges::count(halves, MatrixShape{16, 8, 32}) > 0;
  }

  DeviceInfo& info = adapter.info;
  info.backend = "vulkan";
  info.kind = offer.software ? DeviceKind::SoftwareGpu : DeviceKind::Gpu;
  info.name = adapter.properties.deviceName;
  info.driver = *properties.driver.driverName != '\0'
                    ? text("{} {}", properties.driver.driverName, properties.driver.driverInfo)
                    : text("version {:#x}", adapter.properties.driverVersion);
  info.variants = {"baseline"};
  if (offer.subgroup_size != 0) info.variants.emplace_back("subgroup");
  if (offer.integer_dot) info.variants.emplace_back("dot");
  if (offer.int8_matrix || offer.half_matrix) {
    // Emulated matrices are slower than plain code.
    info.variants.emplace(info.variants.end() - (offer.profile.has_matrix_units ? 0 : 1), "matrix");
  }
  if (offer.workgroup_matrices) info.variants.emplace_back("matrix2");
  if (offer.profile.needs_baseline) info.variants.resize(1);
  info.variant = info.variants.back();
}

// Takes the `wanted` family, or else one that only computes, so that the desktop does not wait behind us.
bool find_queue(const Api& api, Adapter& adapter, std::optional<uint32_t> wanted) {
  const auto families =
      enumerate<VkQueueFamilyProperties>([&](uint32_t* count, VkQueueFamilyProperties* list) {
        api.vkGetPhysicalDeviceQueueFamilyProperties(adapter.handle, count, list);
      });
  int best = 0;
  for (uint32_t family = 0; family < families.size(); ++family) {
    const auto& [flags, count, timestamp_bits, granularity] = families[family];
    if (wanted.value_or(family) != family || (flags & VK_QUEUE_COMPUTE_BIT) == 0) continue;
    const int merit = 1 + (timestamp_bits > 0 ? 2 : 0) + ((flags & VK_QUEUE_GRAPHICS_BIT) == 0 ? 1 : 0);
    if (merit <= best) continue;
    best = merit;
    adapter.queue_family = family;
    adapter.timestamp_bits = timestamp_bits;
  }
  return best > 0;
}

// Why the device cannot run the backend, if it cannot.
std::optional<std::string> examine(const Api& api, Adapter& adapter,
                                   std::optional<uint32_t> queue_family = {}) {
  api.vkGetPhysicalDeviceProperties(adapter.handle, &adapter.properties);
  if (adapter.properties.apiVersion >= VK_API_VERSION_1_1 && find_queue(api, adapter, queue_family) &&
      adapter.properties.limits.maxPerStageDescriptorStorageBuffers >= kBufferBindings)
    return {};
  return text("{} lacks Vulkan 1.1 compute shaders with {} storage buffers{}", adapter.properties.deviceName,
              kBufferBindings, queue_family ? text(" on queue family {}", *queue_family) : "");
}

int preference_for(const Adapter& adapter) {
  switch (adapter.properties.deviceType) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return 3;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return 2;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return 0;
    default: return 1;
  }
}

}  // namespace

std::vector<Adapter> find_adapters(const Instance& instance) {
  std::vector<Adapter> adapters;
  std::string problem = "the Vulkan driver found no device";
  for (VkPhysicalDevice handle : instance.physical_devices()) {
    Adapter adapter{handle};
    if (const auto lack = examine(instance.api(), adapter)) {
      problem = *lack;
      continue;
    }
    describe(instance.api(), adapter);
    adapter.info.index = static_cast<int>(adapters.size());
    adapters.push_back(std::move(adapter));
  }
  if (adapters.empty()) throw Error(ErrorKind::Device, problem);
  const Adapter& best = *std::ranges::max_element(adapters, {}, preference_for);
  for (Adapter& adapter : adapters) adapter.info.is_default = &adapter == &best;
  return adapters;
}

Adapter adapter_of(const Instance& instance, VkPhysicalDevice handle, uint32_t queue_family,
                   const VkDeviceCreateInfo* created_with) {
  Adapter adapter{handle};
  if (const auto lack = examine(instance.api(), adapter, queue_family)) throw Error(ErrorKind::Device, *lack);
  describe(instance.api(), adapter, enabled_by(created_with));
  return choose_adapter({adapter}, {});
}

Adapter choose_adapter(std::vector<Adapter> adapters, const BackendOptions& options) {
  if (options.device && (*options.device < 0 || *options.device >= std::ssize(adapters))) {
    fail(ErrorKind::InvalidArgument, "there is no Vulkan device {}; the devices are numbered 0 to {}",
         *options.device, adapters.size() - 1);
  }
  Adapter adapter = std::move(options.device ? adapters[*options.device]
                                             : *std::ranges::max_element(adapters, {}, preference_for));
  constexpr std::string_view kTexture = "+texture";
  const bool textures = options.variant.ends_with(kTexture);
  std::string variant = options.variant.substr(0, options.variant.size() - (textures ? kTexture.size() : 0));
  if (variant.empty()) variant = adapter.info.variant;
  if (std::ranges::count(adapter.info.variants, variant) == 0) {
    fail(ErrorKind::InvalidArgument, "{} has no Vulkan variant '{}'; choose from {}", adapter.info.name,
         variant, join(adapter.info.variants, ", "));
  }
  Capabilities& used = adapter.capabilities;
  if (variant != "matrix2") used.workgroup_matrices = false;
  if (!variant.starts_with("matrix")) {
    used.int8_matrix = used.half_matrix = used.bfloat_matrix = std::nullopt;
    used.has_fragments = false;
  }
  if (variant == "subgroup") used.integer_dot = false;
  if (variant == "baseline") {
    used = {.largest_range = used.largest_range,
            .cores = used.cores,
            .software = used.software,
            .profile = used.profile,
            .unified_memory = used.unified_memory,
            .keeps_specials = used.keeps_specials,
            .largest_image = used.largest_image};
  }
  used.textures = textures;
  adapter.info.variant = variant + std::string(textures ? kTexture : "");
  return adapter;
}

Owned<VkDevice> create_device(const Api& api, const Adapter& adapter) {
  Features features;
  features.subgroups.subgroupSizeControl = adapter.requests_subgroup_size;
  features.subgroups.computeFullSubgroups = VK_TRUE;
  features.dot.shaderIntegerDotProduct = VK_TRUE;
  features.matrix.cooperativeMatrix = VK_TRUE;
  features.memory_model.vulkanMemoryModel = features.memory_model.vulkanMemoryModelDeviceScope = VK_TRUE;
  features.small_types.shaderFloat16 = features.small_types.shaderInt8 = VK_TRUE;
  features.bfloat.shaderBFloat16Type = features.bfloat.shaderBFloat16CooperativeMatrix = VK_TRUE;
  for (VkBool32* feature : features.workgroup_features()) *feature = VK_TRUE;

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue};
  std::vector<const char*> extensions;
  features.for_each(adapter.capabilities, [&](auto& structure, const char* extension, bool needed) {
    if (!needed) return;
    chain(info, structure);
    extensions.push_back(extension);
  });
  if (adapter.capabilities.half_matrix || adapter.capabilities.keeps_specials)
    extensions.push_back(VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME);
  if (adapter.is_portability_subset) extensions.push_back(kPortabilitySubset);
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, nullptr, VK_TRUE};
  if (adapter.on_compiled) {
    chain(info, statistics);
    extensions.push_back(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  }
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();

  VkDevice device = nullptr;
  check(api.vkCreateDevice(adapter.handle, &info, nullptr, &device), "open " + adapter.info.name);
  return {device, [&api](VkDevice handle) { api.vkDestroyDevice(handle, nullptr); }};
}

}  // namespace nybble::vulkan
