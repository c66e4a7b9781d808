#include "backends/vulkan/driver/memory.h"

#include <algorithm>
#include <cstdio>

#include "base/error.h"

#define VMA_IMPLEMENTATION
#define VMA_VULKAN_VERSION 1001000
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_STATS_STRING_ENABLED 0
#include <vk_mem_alloc.h>

#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

constexpr int64_t kMostSpareBytes = 32 << 20;
constexpr size_t kMostSpares = 512;

int64_t padded_size(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), kAlignment); }

// One core copies at a fraction of the speed of the bus.
void copy_in_pieces(const Device& device, void* to, const void* from, int64_t bytes) {
  constexpr int64_t kPiece = 256 << 10, kFewPieces = 8;
  auto copy = [&](int64_t start, int64_t size) {
    std::copy_n(static_cast<const std::byte*>(from) + start, size, static_cast<std::byte*>(to) + start);
  };
  if (bytes < kFewPieces * kPiece) return copy(0, bytes);
  device.host_threads().for_each(ceil_div(bytes, kPiece),
                                 [&](int64_t i) { copy(i * kPiece, std::min(kPiece, bytes - i * kPiece)); });
}

std::byte* mapping_of(VmaAllocator allocator, VmaAllocation allocation) {
  VmaAllocationInfo info{};
  vmaGetAllocationInfo(allocator, allocation, &info);
  return static_cast<std::byte*>(info.pMappedData);
}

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

Buffer::Buffer(const Device& device, VmaAllocator allocator, Memory memory, int64_t bytes)
    : nybble::Buffer(&device, padded_size(bytes)), allocator_(allocator) {
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = static_cast<VkDeviceSize>(size()),
                                .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  const VmaAllocationCreateInfo allocation = allocation_for(memory);
  check(vmaCreateBufferWithAlignment(allocator, &info, &allocation, kAlignment, &handle_, &allocation_,
                                     nullptr),
        text("allocate {} bytes", size()));
}

Buffer::~Buffer() {
  if (allocation_ != nullptr) vmaDestroyBuffer(allocator_, handle_, allocation_);
}

void Buffer::write(int64_t offset, const void* source, int64_t bytes) {
  copy_in_pieces(static_cast<const Device&>(device()), mapping_of(allocator_, allocation_) + offset, source,
                 bytes);
  check(vmaFlushAllocation(allocator_, allocation_, offset, bytes), "write to a buffer");
}

void Buffer::read(int64_t offset, void* destination, int64_t bytes) const {
  check(vmaInvalidateAllocation(allocator_, allocation_, offset, bytes), "read a buffer");
  copy_in_pieces(static_cast<const Device&>(device()), destination,
                 mapping_of(allocator_, allocation_) + offset, bytes);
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
  view_ = device.create(device.api().vkCreateImageView, device.api().vkDestroyImageView,
                        {.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                         .image = image,
                         .viewType = VK_IMAGE_VIEW_TYPE_2D,
                         .format = kFormat,
                         .subresourceRange = kWhole});
}

Allocator::Allocator(const Device& device) : device_(device) {
  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = device.api().vkGetInstanceProcAddr,
                                     .vkGetDeviceProcAddr = device.api().vkGetDeviceProcAddr};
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
  return {std::make_shared<Buffer>(device_, allocator_, memory, bytes), 0, bytes};
}

std::shared_ptr<Texture> Allocator::allocate(VkExtent2D extent) const {
  return std::make_shared<Texture>(device_, allocator_, extent);
}

std::unique_ptr<Buffer> Allocator::take_spare(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  // The oldest of its size, so that a run that repeats meets the same buffers in the same order.
  auto chosen = spares_.end();
  for (auto spare = spares_.begin(); spare != spares_.end(); ++spare) {
    if ((*spare)->size() == padded_size(bytes) &&
        (chosen == spares_.end() || (*spare)->serial() < (*chosen)->serial()))
      chosen = spare;
  }
  if (chosen == spares_.end()) return std::make_unique<Buffer>(device_, allocator_, Memory::Device, bytes);
  std::unique_ptr<Buffer> buffer = std::move(*chosen);
  spares_.erase(chosen);
  spare_bytes_ -= buffer->size();
  return buffer;
}

void Allocator::keep_spare(std::unique_ptr<Buffer> buffer) {
  if (buffer->size() > kMostSpareBytes) return;
  const std::scoped_lock lock(mutex_);
  spare_bytes_ += spares_.emplace_front(std::move(buffer))->size();
  for (; spare_bytes_ > kMostSpareBytes || spares_.size() > kMostSpares; spares_.pop_back())
    spare_bytes_ -= spares_.back()->size();
}

}  // namespace nybble::vulkan
