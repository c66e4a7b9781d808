// A libvulkan.so.1 that passes calls on to the loader in NYBBLE_VULKAN_LOADER, and fails one on request.
// With PRETEND_GPU set, software passes for a GPU, and the call that the variable names always fails.
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

// clang-format off
#define FALLIBLE_CALLS(X)                                                                             \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) X(BeginCommandBuffer)         \
  X(BindBufferMemory) X(CreateBuffer) X(CreateCommandPool) X(CreateComputePipelines)                  \
  X(CreateDescriptorPool) X(CreateDescriptorSetLayout) X(CreateDevice) X(CreateFence) X(CreateInstance) \
  X(CreatePipelineCache) X(CreatePipelineLayout) X(CreateShaderModule) X(EndCommandBuffer)            \
  X(EnumeratePhysicalDevices) X(GetPipelineCacheData) X(MapMemory) X(QueueSubmit) X(ResetFences)      \
  X(WaitForFences)
// clang-format on

namespace {

std::atomic<const char*> failing_call = "";
std::atomic<int> calls_left = 0;
std::atomic<int> failure = VK_SUCCESS;
std::atomic<bool> lost = false;  // Until another device is opened.

template <class Function>
Function real(const char* name) {
  static void* loader = dlopen(std::getenv("NYBBLE_VULKAN_LOADER"), RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Function>(dlsym(loader, name));
}

bool is(const char* a, const char* b) { return std::strcmp(a, b) == 0; }

template <class... Arguments>
VkResult forward(const char* name, Arguments... arguments) {
  const auto call = real<VkResult (*)(Arguments...)>(name);
  if (const char* refused = std::getenv("PRETEND_GPU"); refused != nullptr && is(name, refused))
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (is(name, "vkCreateDevice")) lost = false;
  if (lost && is(name, "vkQueueSubmit")) return VK_ERROR_DEVICE_LOST;
  // Memory that has run out stays out, or the allocator would only try again.
  if (!is(name, failing_call) || calls_left-- > 0) return call(arguments...);
  if (is(name, "vkWaitForFences")) call(arguments...);  // A device that fails has stopped working, too.
  lost = lost || failure == VK_ERROR_DEVICE_LOST;
  return static_cast<VkResult>(failure.load());
}

PFN_vkVoidFunction wrapped(const char* name, PFN_vkVoidFunction original);

PFN_vkVoidFunction get_device_function(VkDevice device, const char* name) {
  return wrapped(name, real<PFN_vkGetDeviceProcAddr>("vkGetDeviceProcAddr")(device, name));
}

void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  real<PFN_vkGetPhysicalDeviceProperties>("vkGetPhysicalDeviceProperties")(device, properties);
  if (std::getenv("PRETEND_GPU") != nullptr) properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

void get_families(VkPhysicalDevice device, uint32_t* count, VkQueueFamilyProperties* families) {
  real<PFN_vkGetPhysicalDeviceQueueFamilyProperties>("vkGetPhysicalDeviceQueueFamilyProperties")(
      device, count, families);
  if (families != nullptr && std::getenv("HIDE_TIMESTAMPS") != nullptr) families->timestampValidBits = 0;
}

PFN_vkVoidFunction wrapped(const char* name, PFN_vkVoidFunction original) {
  if (is(name, "vkGetPhysicalDeviceQueueFamilyProperties"))
    return reinterpret_cast<PFN_vkVoidFunction>(get_families);
  if (is(name, "vkGetPhysicalDeviceProperties")) return reinterpret_cast<PFN_vkVoidFunction>(get_properties);
#define WRAP(call)                                                                                    \
  if (is(name, "vk" #call)) {                                                                         \
    const PFN_vk##call wrapper = [](auto... arguments) { return forward("vk" #call, arguments...); }; \
    return reinterpret_cast<PFN_vkVoidFunction>(wrapper);                                             \
  }
  FALLIBLE_CALLS(WRAP)
  return is(name, "vkGetDeviceProcAddr") ? reinterpret_cast<PFN_vkVoidFunction>(get_device_function)
                                         : original;
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  return wrapped(name, real<PFN_vkGetInstanceProcAddr>("vkGetInstanceProcAddr")(instance, name));
}

// After `successes` more calls of `name`, it gives `result`. Returns whether the previous request was met.
extern "C" bool fail_calls(const char* name, int successes, int result) {
  failing_call = name;
  failure = result;
  return calls_left.exchange(successes) < 0;
}

#pragma GCC visibility pop
