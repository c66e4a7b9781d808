#include "backends/vulkan/driver/memory.h"

#include <algorithm>
#include <cstdio>

#define VMA_IMPLEMENTATION
#define VMA_VULKAN_VERSION 1001000
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_STATS_STRING_ENABLED 0
#include <vk_mem_alloc.h>

#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

VmaAllocationCreateInfo allocation_for(Memory memory) {
  constexpr VmaAllocationCreateFlags kWritten =
      VMA_ALLOCATION_CREATE_MAPPED_BIT | VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT;
  constexpr VmaAllocationCreateFlags kRead =
      VMA_ALLOCATION_CREATE_MAPPED_BIT | VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT;
  switch (memory) {
    case Memory::Device: return {0, VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE};
    case Memory::Table: return {kWritten, VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE};
    case Memory::Upload: return {kWritten, VMA_MEMORY_USAGE_AUTO_PREFER_HOST};
    default: return {kRead, VMA_MEMORY_USAGE_AUTO_PREFER_HOST};
  }
}

}  // namespace

Buffer::Buffer(VmaAllocator allocator, Memory memory, int64_t bytes)
    : allocator_(allocator), size_(round_up(std::max<int64_t>(bytes, 1), kAlignment)) {
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = static_cast<VkDeviceSize>(size_),
                                .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  const VmaAllocationCreateInfo allocation = allocation_for(memory);
  check(vmaCreateBufferWithAlignment(allocator, &info, &allocation, kAlignment, &handle_, &allocation_,
                                     nullptr),
        text("allocate {} bytes", size_));
}

Buffer::~Buffer() { vmaDestroyBuffer(allocator_, handle_, allocation_); }

void Buffer::write(int64_t offset, const void* source, int64_t bytes) {
  check(vmaCopyMemoryToAllocation(allocator_, source, allocation_, offset, bytes), "write to a buffer");
}

void Buffer::read(int64_t offset, void* destination, int64_t bytes) const {
  check(vmaCopyAllocationToMemory(allocator_, allocation_, offset, destination, bytes), "read a buffer");
}

Texture::Texture(const Device& device, VmaAllocator allocator, VkExtent2D extent) : extent_(extent) {
  constexpr VkFormat kFormat = VK_FORMAT_R32G32B32A32_UINT;  // Every device can sample it.
  const VkImageCreateInfo info{.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                               .imageType = VK_IMAGE_TYPE_2D,
                               .format = kFormat,
                               .extent = {extent.width, extent.height, 1},
                               .mipLevels = 1,
                               .arrayLayers = 1,
                               .samples = VK_SAMPLE_COUNT_1_BIT,
                               .usage = VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT};
  const VmaAllocationCreateInfo wanted = allocation_for(Memory::Device);
  VkImage image{};
  VmaAllocation allocation = nullptr;
  check(vmaCreateImage(allocator, &info, &wanted, &image, &allocation, nullptr),
        text("allocate an image of {} by {} texels", extent.width, extent.height));
  image_ = {image, [=](VkImage done) { vmaDestroyImage(allocator, done, allocation); }};
  view_ = device.create(device.api().CreateImageView, device.api().DestroyImageView,
                        {.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                         .image = image,
                         .viewType = VK_IMAGE_VIEW_TYPE_2D,
                         .format = kFormat,
                         .subresourceRange = kWhole});
}

Allocator::Allocator(const Device& device) {
  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = device.api().GetInstanceProcAddr,
                                     .vkGetDeviceProcAddr = device.api().GetDeviceProcAddr};
  const VmaAllocatorCreateInfo info{.physicalDevice = device.adapter().handle,
                                    .device = device.handle(),
                                    .preferredLargeHeapBlockSize = 64 << 20,
                                    .pVulkanFunctions = &functions,
                                    .instance = device.instance().handle(),
                                    .vulkanApiVersion = VK_API_VERSION_1_1};
  VmaAllocator allocator = nullptr;
  check(vmaCreateAllocator(&info, &allocator), "start its memory allocator");
  allocator_ = {allocator, vmaDestroyAllocator};
  placeholder_ = allocate(Memory::Device, kAlignment);
}

Range Allocator::allocate(Memory memory, int64_t bytes) const {
  return {std::make_shared<Buffer>(allocator_, memory, bytes), 0, bytes};
}

std::shared_ptr<Texture> Allocator::allocate(const Device& device, VkExtent2D extent) const {
  return std::make_shared<Texture>(device, allocator_, extent);
}

Range GrowingBuffer::take(const Allocator& allocator, Memory memory, int64_t bytes) {
  if (!whole_.buffer || whole_.size < bytes) {
    whole_ = allocator.allocate(memory, std::max(bytes, whole_.size + whole_.size / 2));
  }
  return whole_.part(0, bytes);
}

}  // namespace nybble::vulkan
