#pragma once

#include <cstddef>
#include <deque>
#include <memory>

#include "backends/vulkan/driver/device.h"
#include "base/arithmetic.h"

struct VmaAllocator_T;
struct VmaAllocation_T;

namespace nybble::vulkan {

enum class Memory {
  Device,
  Table,     // The host writes it once, and shaders read it.
  Upload,    // The host writes it, and a transfer reads it.
  Download,  // The host reads it.
};

class Buffer : public nybble::Buffer {
 public:
  // The size is padded to kAlignment.
  Buffer(const Device& device, VmaAllocator_T* allocator, Memory memory, int64_t bytes);
  // An application's, which stays its own.
  Buffer(const Device& device, VkBuffer handle, int64_t bytes)
      : nybble::Buffer(&device, bytes), handle_(handle) {}
  // In a CommandList, it stands for whatever is bound to `slot` when the commands run.
  explicit Buffer(int slot) : nybble::Buffer(nullptr, 0), slot_(slot) {}
  ~Buffer() override;

  VkBuffer handle() const { return handle_; }
  int slot() const { return slot_; }  // Negative for a real one.
  // Not for Memory::Device.
  void write(int64_t offset, const void* source, int64_t bytes);
  void read(int64_t offset, void* destination, int64_t bytes) const;

 private:
  VmaAllocator_T* allocator_ = nullptr;
  VmaAllocation_T* allocation_ = nullptr;
  VkBuffer handle_{};
  int slot_ = -1;
};

// Keeps its buffer alive.
struct Range {
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;
  int64_t size = 0;

  Range part(int64_t start, int64_t bytes) const { return {buffer, offset + start, bytes}; }
  // Shaders access four elements at a time, so a binding reaches past a tensor's last byte.
  int64_t bound_size() const { return round_up(size, 4 * sizeof(int64_t)); }
  bool overlaps(const Range& other) const {
    return buffer == other.buffer && offset < other.offset + other.bound_size() &&
           other.offset < offset + bound_size();
  }
};

inline Range range_at(const Address& address, int64_t bytes = 0) {
  return {std::static_pointer_cast<Buffer>(address.buffer), address.offset, bytes};
}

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
  std::shared_ptr<Texture> allocate(VkExtent2D extent) const;
  // Stands in for an absent or empty operand. Nothing writes it.
  const Range& placeholder() const { return placeholder_; }

  // Freed tensors' buffers are used again, so that the commands that were bound to them can be too.
  std::unique_ptr<Buffer> take_spare(int64_t bytes);
  void keep_spare(std::unique_ptr<Buffer> buffer);

 private:
  const Device& device_;
  Owned<VmaAllocator_T*> allocator_;
  Range placeholder_;
  std::mutex mutex_;
  std::deque<std::unique_ptr<Buffer>> spares_;  // The latest first.
  int64_t spare_bytes_ = 0;
};

}  // namespace nybble::vulkan
