#include "backends/vulkan/driver/queue.h"

#include <algorithm>
#include <exception>

#include "base/arithmetic.h"
#include "base/cancel.h"

namespace nybble::vulkan {
namespace {

constexpr int64_t kLargestStagedPiece = 16 << 20;   // Bounds the host memory that a plain copy takes.
constexpr int64_t kLargestSharedStaging = 1 << 29;  // Within what every device can allocate at once.

void record_full_barrier(const Api& api, VkCommandBuffer buffer, VkPipelineStageFlags next_stages) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                                VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  api.vkCmdPipelineBarrier(buffer, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, next_stages, 0, 1, &barrier, 0,
                           nullptr, 0, nullptr);
}

}  // namespace

class Queue::Batch : public Event {
 public:
  explicit Batch(const Device& device)
      : device_(device),
        fences_{make_fence(), make_fence()},
        staging_{Block(allocator_of(Memory::Upload)), Block(allocator_of(Memory::Download))} {}

  bool is_running() const { return is_running_[0] || is_running_[1]; }

  Range staging(Memory memory, int64_t bytes) {
    const int side = memory == Memory::Upload ? 0 : 1;
    Range range;
    if (staged_[side] > 0 && staged_[side] + bytes > kLargestSharedStaging) {
      range = device_.allocator().allocate(memory, bytes);
    } else {
      const int64_t offset = std::exchange(staged_[side], staged_[side] + round_up(bytes, kAlignment));
      range = range_at(staging_[side].take(staged_[side]) + offset, bytes);
    }
    kept.push_back(range.buffer);
    return range;
  }

  void add(const Piece& piece) {
    if (seconds_ > 0 && seconds_ + piece.seconds > kSubmissionSeconds) {
      cuts_.push_back(commands_.size());
      seconds_ = 0;
    }
    commands_.push_back(piece.commands);
    seconds_ += piece.seconds;
  }

  // For commands that run once.
  VkCommandBuffer fresh_commands() {
    if (fresh_.empty()) pool_ = make_command_pool(device_);
    if (fresh_used_ == 0)
      check(device_.api().vkResetCommandPool(device_.handle(), pool_, 0), "reset commands");
    if (fresh_used_ == fresh_.size()) fresh_.push_back(allocate_command_buffer(device_, pool_));
    return fresh_[fresh_used_++];
  }

  // One submission waits behind the one that runs, so that the device is never idle.
  void submit() {
    cuts_.push_back(commands_.size());
    for (size_t number = 0, begin = 0; number < cuts_.size(); begin = cuts_[number++]) {
      finish_turn(number % 2);
      if (number > 0) throw_if_cancelled();
      device_.submit(std::span(commands_).first(cuts_[number]).subspan(begin), fences_[number % 2]);
      is_running_[number % 2] = true;
    }
  }

  void wait() override {
    std::exception_ptr first_failure;
    for (const size_t turn : {0, 1}) {
      try {
        finish_turn(turn);
      } catch (...) {
        completions.clear();
        first_failure = std::current_exception();
      }
    }
    for (const std::function<void()>& completion : completions) {
      try {
        completion();
      } catch (...) {
        if (!first_failure) first_failure = std::current_exception();
      }
    }
    clear();
    if (first_failure) std::rethrow_exception(first_failure);
  }

  void settle() {
    for (Block& block : staging_) block.settle();
  }

  std::vector<std::shared_ptr<const void>> kept;
  std::vector<std::function<void()>> completions;

 private:
  Block::Allocate allocator_of(Memory memory) const {
    return [&device = device_, memory](int64_t bytes) {
      return device.allocator().allocate(memory, bytes).buffer;
    };
  }

  Owned<VkFence> make_fence() const {
    return device_.create(device_.api().vkCreateFence, device_.api().vkDestroyFence,
                          {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO});
  }

  void finish_turn(size_t turn) {
    if (std::exchange(is_running_[turn], false)) device_.wait(fences_[turn]);
  }

  void clear() {
    commands_.clear();
    cuts_.clear();
    seconds_ = 0;
    completions.clear();
    kept.clear();
    staged_ = {};
    fresh_used_ = 0;
  }

  const Device& device_;
  std::array<Owned<VkFence>, 2> fences_;
  std::array<bool, 2> is_running_{};
  std::vector<VkCommandBuffer> commands_;
  std::vector<size_t> cuts_;  // Where each submission ends.
  double seconds_ = 0;        // Since the last cut.
  std::array<Block, 2> staging_;
  std::array<int64_t, 2> staged_{};
  Owned<VkCommandPool> pool_;
  std::vector<VkCommandBuffer> fresh_;
  size_t fresh_used_ = 0;
};

Queue::Batch& Queue::batch() {
  if (gathering_) return *gathering_;
  const auto idle = std::ranges::find_if(
      batches_, [](const auto& batch) { return batch.use_count() == 1 && !batch->is_running(); });
  gathering_ = idle != batches_.end() ? *idle : batches_.emplace_back(std::make_shared<Batch>(device_));
  return *gathering_;
}

void Queue::add(const Piece& piece) { batch().add(piece); }
void Queue::keep(std::shared_ptr<const void> used) { batch().kept.push_back(std::move(used)); }
void Queue::when_done(std::function<void()> completion) {
  batch().completions.push_back(std::move(completion));
}
Range Queue::staging(Memory memory, int64_t bytes) { return batch().staging(memory, bytes); }

std::shared_ptr<Event> Queue::submit() {
  if (gathering_) gathering_->submit();
  return std::exchange(gathering_, nullptr);
}

void Queue::abandon() noexcept {
  gathering_ = nullptr;
  for (const std::shared_ptr<Batch>& batch : batches_) {
    batch->completions.clear();
    try {
      batch->wait();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the failure that led here is the one to tell of.
    }
  }
}

void Queue::settle() {
  for (const std::shared_ptr<Batch>& batch : batches_) {
    if (batch != gathering_ && !batch->is_running()) batch->settle();
  }
}

void Queue::copy_on_device(const Range& to, const Range& from) {
  const Api& api = device_.api();
  VkCommandBuffer buffer = batch().fresh_commands();
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                       VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  check(api.vkBeginCommandBuffer(buffer, &begin), "record commands");
  record_opening_barrier(api, buffer);
  const VkBufferCopy region{static_cast<VkDeviceSize>(from.offset), static_cast<VkDeviceSize>(to.offset),
                            static_cast<VkDeviceSize>(from.size)};
  api.vkCmdCopyBuffer(buffer, from.buffer->handle(), to.buffer->handle(), 1, &region);
  record_closing_barrier(api, buffer);
  check(api.vkEndCommandBuffer(buffer), "record commands");
  add({buffer});
  keep(to.buffer);
  keep(from.buffer);
}

void Queue::copy(const Address& to, const Address& from, int64_t bytes) {
  if (bytes == 0) return;
  if (!to.buffer && !from.buffer) return nybble::Queue::copy(to, from, bytes);
  if (to.buffer && from.buffer) return copy_on_device(range_at(to), range_at(from, bytes));
  for (int64_t done = 0; done < bytes; done += kLargestStagedPiece) {
    if (done > 0) finish();
    const int64_t piece = std::min(bytes - done, kLargestStagedPiece);
    const Range staged = staging(to.buffer ? Memory::Upload : Memory::Download, piece);
    if (to.buffer) {
      staged.buffer->write(staged.offset, from.host + done, piece);
      copy_on_device(range_at(to + done), staged);
    } else {
      copy_on_device(staged, range_at(from + done, piece));
      when_done([staged, host = to.host + done] { staged.buffer->read(staged.offset, host, staged.size); });
    }
  }
}

Range upload(const Device& device, const void* data, int64_t bytes) {
  const bool is_unified = device.capabilities().unified_memory;
  Range range = device.allocator().allocate(is_unified ? Memory::Table : Memory::Device, bytes);
  if (is_unified) {
    range.buffer->write(0, data, bytes);
    return range;
  }
  const Address source{const_cast<std::byte*>(static_cast<const std::byte*>(data))};
  device.with_queue([&](nybble::Queue& queue) { queue.copy({nullptr, range.buffer}, source, bytes); });
  return range;
}

void record_opening_barrier(const Api& api, VkCommandBuffer buffer) {
  record_full_barrier(api, buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT);
}

void record_closing_barrier(const Api& api, VkCommandBuffer buffer) {
  record_full_barrier(api, buffer, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT);
}

VkCommandBuffer allocate_command_buffer(const Device& device, VkCommandPool pool) {
  const VkCommandBufferAllocateInfo allocation{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool,
                                               VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBuffer buffer = nullptr;
  check(device.api().vkAllocateCommandBuffers(device.handle(), &allocation, &buffer),
        "allocate a command buffer");
  return buffer;
}

Owned<VkCommandPool> make_command_pool(const Device& device) {
  return device.create(device.api().vkCreateCommandPool, device.api().vkDestroyCommandPool,
                       {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                        .queueFamilyIndex = device.adapter().queue_family});
}

}  // namespace nybble::vulkan
