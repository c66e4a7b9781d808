#include "backends/vulkan/driver/instance.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/process.h"
#include "base/shared_library.h"

namespace nybble::vulkan {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

PFN_vkGetInstanceProcAddr open_loader() {
  std::vector<std::filesystem::path> names = vulkan_loader_names();
  if (const auto given = path_variable("NYBBLE_VULKAN_LOADER")) names.insert(names.begin() + 1, *given);
  for (const std::filesystem::path& name : names) {
    if (void* entry = find_library_symbol(name, "vkGetInstanceProcAddr"))
      return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
  }
  fail(ErrorKind::Device, "no Vulkan loader was found: install {}, or name one in NYBBLE_VULKAN_LOADER",
       names[0].string());
}

VkInstance create_instance(PFN_vkGetInstanceProcAddr find, bool validates, bool is_portable = true) {
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "nybble", .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};

  const VkBool32 on = VK_TRUE;
  const VkBool32 off = VK_FALSE;
  const std::array<VkLayerSettingEXT, 4> settings = {{
      {kValidationLayer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on},
      // Without this, the synchronisation checks do not see what shaders read and write.
      {kValidationLayer, "syncval_shader_accesses_heuristic", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on},
      {kValidationLayer, "enable_message_limit", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &off},
      {kValidationLayer, "check_shaders_caching", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &off},
  }};
  VkLayerSettingsCreateInfoEXT layer_settings{.sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                              .settingCount = settings.size(),
                                              .pSettings = settings.data()};
  std::vector<const char*> extensions;
  if (validates) {
    chain(info, layer_settings);
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
    extensions = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_LAYER_SETTINGS_EXTENSION_NAME};
  }
  // Without this, the loader hides MoltenVK.
  if (is_portable) {
    extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
  }
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();

  VkInstance instance = nullptr;
  const VkResult result =
      reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(&info, nullptr, &instance);
  if (result == VK_ERROR_EXTENSION_NOT_PRESENT && is_portable) return create_instance(find, validates, false);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) fail(ErrorKind::Device, "no Vulkan driver was found");
  if (result == VK_ERROR_LAYER_NOT_PRESENT) {
    fail(ErrorKind::Device, "NYBBLE_VULKAN_VALIDATION is set, but the Vulkan validation layers are missing");
  }
  check(result, "start");
  return instance;
}

}  // namespace

bool validation_requested() {
  const char* value = std::getenv("NYBBLE_VULKAN_VALIDATION");
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

Instance::Instance(bool validates) {
  const PFN_vkGetInstanceProcAddr find = open_loader();
  instance_ = {create_instance(find, validates),
               [this](VkInstance instance) { api_.vkDestroyInstance(instance, nullptr); }};
  api_.init(instance_, find);
  if (!validates) return;

  const VkDebugUtilsMessengerCreateInfoEXT info{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity =
          VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType =
          VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = on_message,
      .pUserData = this};
  VkDebugUtilsMessengerEXT messenger{};
  check(api_.vkCreateDebugUtilsMessengerEXT(instance_, &info, nullptr, &messenger), "start validation");
  messenger_ = {messenger,
                [this](auto handle) { api_.vkDestroyDebugUtilsMessengerEXT(instance_, handle, nullptr); }};
}

Instance::Instance(VkInstance borrowed, PFN_vkGetInstanceProcAddr find) : instance_(borrowed, nullptr) {
  api_.init(borrowed, find);
}

std::vector<VkPhysicalDevice> Instance::physical_devices() const {
  return enumerate<VkPhysicalDevice>([&](uint32_t* count, VkPhysicalDevice* devices) {
    check(api_.vkEnumeratePhysicalDevices(instance_, count, devices), "find a device");
  });
}

void Instance::check_validation() const {
  const std::scoped_lock lock(mutex_);
  if (first_message_.empty()) return;
  std::string message = std::exchange(first_message_, {});
  std::ranges::replace(message, '\n', ' ');
  fail(ErrorKind::Internal, "Vulkan validation failed: {}", message);
}

VkBool32 Instance::on_message(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                              const VkDebugUtilsMessengerCallbackDataEXT* data, void* self) {
  const auto& instance = *static_cast<const Instance*>(self);
  const std::scoped_lock lock(instance.mutex_);
  if (instance.first_message_.empty()) instance.first_message_ = data->pMessage;
  return VK_FALSE;
}

}  // namespace nybble::vulkan
