// Runs sessions on an application's own Vulkan device, and on its buffers.
//
// nybble submits to the application's queue. Its work comes after all that was submitted there before, and
// has ended when a run returns, so the application needs no barrier of its own on either side.
#pragma once

// NOLINTBEGIN(modernize-use-using): this is C.

#include <vulkan/vulkan_core.h>

#include "nybble/nybble.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nybble_vulkan_options {
  size_t size;  // sizeof(nybble_vulkan_options)
  PFN_vkGetInstanceProcAddr get_instance_proc_addr;
  VkInstance instance;  // Of Vulkan 1.1 or later.
  VkPhysicalDevice physical_device;
  VkDevice device;
  // What `device` was created with, which tells the features that are on. NULL means none, which is slower.
  const VkDeviceCreateInfo* created_with;
  uint32_t queue_family;  // It must be able to compute.
  VkQueue queue;
  // Called around each submission, for an application that uses the queue from other threads. May be NULL.
  void (*lock_queue)(void* context);
  void (*unlock_queue)(void* context);
  void* context;
} nybble_vulkan_options;

// For nybble_session_options::vulkan_device. The VkDevice must outlast the handle, and every session,
// buffer and output that was made with it.
NYBBLE_API nybble_status nybble_vulkan_device_create(const nybble_vulkan_options* options,
                                                     nybble_vulkan_device** device);
NYBBLE_API void nybble_vulkan_device_destroy(nybble_vulkan_device* device);

// The VkBuffer stays the application's. It needs the usages STORAGE_BUFFER, TRANSFER_SRC and TRANSFER_DST.
NYBBLE_API nybble_status nybble_vulkan_buffer_import(const nybble_vulkan_device* device, VkBuffer handle,
                                                     VkDeviceSize byte_count, nybble_buffer** buffer);
// Of a buffer on a Vulkan device, such as the `data` of an output that stayed there; else VK_NULL_HANDLE.
NYBBLE_API VkBuffer nybble_vulkan_buffer_handle(const nybble_buffer* buffer);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using)
