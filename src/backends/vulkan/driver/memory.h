#pragma once

#include <cstddef>
#include <memory>

#include "backends/vulkan/driver/device.h"

struct VmaAllocator_T;
struct VmaAllocation_T;

namespace nybble::vulkan {

enum class Memory {
  Device,
  Table,     // The host writes it once, and shaders read it.
  Upload,    // The host writes it, and a transfer reads it.
  Download,  // The host reads it.
};

class Buffer {
 public:
  // The size is padded to kAlignment.
  Buffer(VmaAllocator_T* allocator, Memory memory, int64_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  VkBuffer handle() const { return handle_; }
  int64_t size() const { return size_; }
  // Not for Memory::Device.
  void write(int64_t offset, const void* source, int64_t bytes);
  void read(int64_t offset, void* destination, int64_t bytes) const;

 private:
  VmaAllocator_T* allocator_;
  VmaAllocation_T* allocation_ = nullptr;
  VkBuffer handle_{};
  int64_t size_;
};

// Keeps its buffer alive.
struct Range {
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;
  int64_t size = 0;

  Range part(int64_t start, int64_t bytes) const { return {buffer, offset + start, bytes}; }
};

// An image that shaders only read, with four 32-bit words in each texel.
class Texture {
 public:
  static constexpr int64_t kTexelBytes = 16;
  static constexpr VkImageSubresourceRange kWhole = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};

  Texture(const Device& device, VmaAllocator_T* allocator, VkExtent2D extent);

  VkImage handle() const { return image_; }
  VkImageView view() const { return view_; }
  VkExtent2D extent() const { return extent_; }

 private:
  VkExtent2D extent_;
  Owned<VkImage> image_;
  Owned<VkImageView> view_;
};

class Allocator {
 public:
  explicit Allocator(const Device& device);

  Range allocate(Memory memory, int64_t bytes) const;
  std::shared_ptr<Texture> allocate(const Device& device, VkExtent2D extent) const;
  // Stands in for an absent or empty operand. Nothing writes it.
  const Range& placeholder() const { return placeholder_; }

 private:
  Owned<VmaAllocator_T*> allocator_;
  Range placeholder_;
};

// A buffer that recordings share, replaced by a larger one when they need it. Those recorded before
// keep the old one, so it grows by a factor to bound what they hold together.
class GrowingBuffer {
 public:
  Range take(const Allocator& allocator, Memory memory, int64_t bytes);

 private:
  Range whole_;
};

}  // namespace nybble::vulkan
