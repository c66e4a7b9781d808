#pragma once

#include <deque>

#include "backends/vulkan/driver/memory.h"
#include "device/block.h"

namespace nybble::vulkan {

// The most work in one submission, at the device's sure speed. Windows and amdgpu reset a GPU that spends two
// seconds on one.
constexpr double kSubmissionSeconds = 0.1;

// Gathers command buffers into a batch. A long batch is several submissions, and can be cancelled between
// them.
class Queue : public nybble::Queue {
 public:
  struct Piece {
    VkCommandBuffer commands;
    double seconds = 0;
  };

  explicit Queue(const Device& device) : device_(device) {}
  ~Queue() override { Queue::abandon(); }

  void copy(const Address& to, const Address& from, int64_t bytes) override;
  std::shared_ptr<Event> submit() override;
  void abandon() noexcept override;
  void settle() override;

  // These three are for the batch that is being gathered.
  void add(const Piece& piece);
  void keep(std::shared_ptr<const void> used);
  // It runs in the batch's `wait`. All of them do, even if one throws.
  void when_done(std::function<void()> completion);
  // Memory::Upload or Memory::Download, until the batch is done.
  Range staging(Memory memory, int64_t bytes);

 private:
  class Batch;

  Batch& batch();
  void copy_on_device(const Range& to, const Range& from);

  const Device& device_;
  std::vector<std::shared_ptr<Batch>> batches_;
  std::shared_ptr<Batch> gathering_;
};

// Copies host memory to a new buffer on the device.
Range upload(const Device& device, const void* data, int64_t bytes);

// Each command buffer starts with the first and ends with the second, which order it among all others,
// those of an application that shares the queue included.
void record_opening_barrier(const Api& api, VkCommandBuffer buffer);
void record_closing_barrier(const Api& api, VkCommandBuffer buffer);
VkCommandBuffer allocate_command_buffer(const Device& device, VkCommandPool pool);
Owned<VkCommandPool> make_command_pool(const Device& device);

}  // namespace nybble::vulkan
