#include "backends/vulkan/driver/command_list.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"

namespace nybble::vulkan {
namespace {

constexpr size_t kKeptBindings = 8;
constexpr int64_t kLargestGroupCount = 65535;
constexpr VkPipelineStageFlags kStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

void record_barrier(const Api& api, VkCommandBuffer buffer) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, kReads | kWrites};
  api.vkCmdPipelineBarrier(buffer, kStages, kStages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

VkDescriptorBufferInfo resolve(const Range& range, std::span<const Range> slots) {
  const Range* bound = range.buffer->slot() >= 0 ? &slots[range.buffer->slot()] : nullptr;
  return {(bound != nullptr ? bound : &range)->buffer->handle(),
          static_cast<VkDeviceSize>(range.offset + (bound != nullptr ? bound->offset : 0)),
          static_cast<VkDeviceSize>(range.bound_size())};
}

void record_copy(const Api& api, VkCommandBuffer buffer, const BufferCopy& copy,
                 std::span<const Range> slots) {
  if (copy.source.size == 0) return;
  const VkDescriptorBufferInfo from = resolve(copy.source, slots), to = resolve(copy.destination, slots);
  const VkBufferCopy region{from.offset, to.offset, static_cast<VkDeviceSize>(copy.source.size)};
  api.vkCmdCopyBuffer(buffer, from.buffer, to.buffer, 1, &region);
}

void record_fill(const Api& api, VkCommandBuffer buffer, const TextureFill& fill) {
  auto change_layout = [&](VkImageLayout from, VkImageLayout to) {
    const VkImageMemoryBarrier barrier{VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                       nullptr,
                                       kWrites,
                                       kReads | kWrites,
                                       from,
                                       to,
                                       VK_QUEUE_FAMILY_IGNORED,
                                       VK_QUEUE_FAMILY_IGNORED,
                                       fill.texture->handle(),
                                       Texture::kWhole};
    api.vkCmdPipelineBarrier(buffer, kStages, kStages, 0, 0, nullptr, 0, nullptr, 1, &barrier);
  };
  const VkBufferImageCopy region{
      .bufferOffset = static_cast<VkDeviceSize>(fill.source.offset),
      .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
      .imageExtent = {fill.texture->extent().width, fill.texture->extent().height, 1}};
  change_layout(VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL);
  api.vkCmdCopyBufferToImage(buffer, fill.source.buffer->handle(), fill.texture->handle(),
                             VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL, 1, &region);
  change_layout(VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL);
}

void bind_textures(const Device& device, VkDescriptorSet set, const Textures& textures) {
  std::vector<VkDescriptorImageInfo> images;
  for (const auto& texture : textures)
    images.push_back({{}, texture->view(), VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL});
  const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = set,
                                   .dstBinding = kBufferBindings,
                                   .descriptorCount = static_cast<uint32_t>(images.size()),
                                   .descriptorType = VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE,
                                   .pImageInfo = images.data()};
  if (!images.empty()) device.api().vkUpdateDescriptorSets(device.handle(), 1, &write, 0, nullptr);
}

}  // namespace

struct CommandList::Contents {
  const Device& device;
  std::vector<Command> commands;
  std::vector<bool> barriers;
  std::vector<Pipeline> pipelines;  // For each dispatch.
};

// The commands as recorded for one set of buffers, which it does not keep alive.
class CommandList::Bound {
 public:
  Bound(std::shared_ptr<const Contents> contents, std::span<const Range> slots, bool timed,
        std::vector<int64_t> key)
      : contents_(std::move(contents)),
        device_(contents_->device),
        key_(std::move(key)),
        pool_(make_command_pool(device_)) {
    if (timed && device_.adapter().timestamp_bits == 0)
      fail(ErrorKind::Unsupported, "{} has no timestamps to profile with", device_.adapter().info.name);
    if (timed) {
      timestamps_ = device_.create(device_.api().vkCreateQueryPool, device_.api().vkDestroyQueryPool,
                                   {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                    .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                    .queryCount = static_cast<uint32_t>(contents_->commands.size() + 1)});
    }
    if (!contents_->pipelines.empty()) write_descriptors(slots);
    record(slots, timed);
  }

  const std::vector<int64_t>& key() const { return key_; }
  const std::vector<Queue::Piece>& pieces() const { return pieces_; }

  void read_times(std::span<LaunchTime> times) const {
    std::vector<uint64_t> ticks(contents_->commands.size() + 1);
    check(device_.api().vkGetQueryPoolResults(device_.handle(), timestamps_, 0, ticks.size(),
                                              ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                                              VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "read timestamps");
    const uint64_t valid = ~uint64_t{0} >> (64 - device_.adapter().timestamp_bits);
    const double tick_us = device_.adapter().properties.limits.timestampPeriod / 1000.0;
    double start_us = 0;
    for (size_t i = 0; i < times.size(); ++i) {
      times[i] = {start_us, static_cast<double>((ticks[i + 1] - ticks[i]) & valid) * tick_us};
      start_us += times[i].duration_us;
    }
  }

 private:
  void write_descriptors(std::span<const Range> slots) {
    const Api& api = device_.api();
    const auto count = static_cast<uint32_t>(contents_->pipelines.size());
    const VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count * kBufferBindings},
                                          {VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, count * kTextureBindings}};
    descriptors_ = device_.create(api.vkCreateDescriptorPool, api.vkDestroyDescriptorPool,
                                  {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                   .maxSets = count,
                                   .poolSizeCount = device_.capabilities().textures ? 2U : 1U,
                                   .pPoolSizes = sizes});
    const std::vector<VkDescriptorSetLayout> layouts(count, device_.pipelines().set_layout());
    const VkDescriptorSetAllocateInfo allocation{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                                 descriptors_, count, layouts.data()};
    sets_.resize(count);
    check(api.vkAllocateDescriptorSets(device_.handle(), &allocation, sets_.data()), "allocate descriptors");

    auto set = sets_.begin();
    for (const Command& command : contents_->commands) {
      const auto* dispatch = std::get_if<Dispatch>(&command);
      if (dispatch == nullptr) continue;
      std::array<VkDescriptorBufferInfo, kBufferBindings> buffers{};
      for (size_t i = 0; i < buffers.size(); ++i) {
        const bool given = i < dispatch->buffers.size() && dispatch->buffers[i].size > 0;
        buffers[i] = resolve(given ? dispatch->buffers[i] : device_.allocator().placeholder(), slots);
      }
      bind_textures(device_, *set, dispatch->textures);
      const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                       .dstSet = *set++,
                                       .descriptorCount = kBufferBindings,
                                       .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                       .pBufferInfo = buffers.data()};
      api.vkUpdateDescriptorSets(device_.handle(), 1, &write, 0, nullptr);
    }
  }

  void start_piece() {
    buffer_ = pieces_.emplace_back(allocate_command_buffer(device_, pool_)).commands;
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(device_.api().vkBeginCommandBuffer(buffer_, &begin), "record commands");
    record_opening_barrier(device_.api(), buffer_);
  }

  void end_piece() const {
    record_closing_barrier(device_.api(), buffer_);
    check(device_.api().vkEndCommandBuffer(buffer_), "record commands");
  }

  void make_room_for(double seconds) {
    if (pieces_.back().seconds > 0 && pieces_.back().seconds + seconds > kSubmissionSeconds) {
      end_piece();
      start_piece();
    }
    pieces_.back().seconds += seconds;
  }

  // A part is a run of the grid's lines, or of its only one, so that each workgroup keeps its number.
  void record_dispatch(const Dispatch& dispatch, size_t number) {
    const Api& api = device_.api();
    const VkPipelineLayout layout = device_.pipelines().layout();
    const auto wanted_parts = static_cast<int64_t>(std::ceil(dispatch.seconds / kSubmissionSeconds));
    // A part that leaves cores idle would take no less time.
    const int64_t most_parts =
        std::clamp<int64_t>(dispatch.groups / device_.capabilities().cores, 1, kLargestGroupCount);
    const int64_t parts = std::clamp<int64_t>(wanted_parts, 1, most_parts);
    const bool is_one_line = dispatch.groups <= kLargestGroupCount;
    const int64_t lines = is_one_line ? 1 : round_up(ceil_div(dispatch.groups, kLargestGroupCount), parts);
    const int64_t width = ceil_div(dispatch.groups, lines), length = is_one_line ? width : lines;
    for (int64_t part = 0; part < parts; ++part) {
      make_room_for(dispatch.seconds / parts);
      api.vkCmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, *contents_->pipelines[number]);
      api.vkCmdBindDescriptorSets(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &sets_[number], 0,
                                  nullptr);
      api.vkCmdPushConstants(buffer_, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, kPushConstantBytes,
                             dispatch.parameters.data());
      const int64_t first = length * part / parts, count = length * (part + 1) / parts - first;
      if (parts == 1) {
        api.vkCmdDispatch(buffer_, width, lines, 1);
      } else if (is_one_line) {
        api.vkCmdDispatchBase(buffer_, first, 0, 0, count, 1, 1);
      } else {
        api.vkCmdDispatchBase(buffer_, 0, first, 0, width, count, 1);
      }
    }
  }

  void record(std::span<const Range> slots, bool timed) {
    const Api& api = device_.api();
    const std::vector<Command>& commands = contents_->commands;
    start_piece();

    // A timestamp ends one launch and starts the next, so the launches' times add up to the whole. Each
    // includes the barrier that makes its result visible.
    auto stamp = [&](size_t number) {
      if (timed) api.vkCmdWriteTimestamp(buffer_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_, number);
    };
    if (timed) api.vkCmdResetQueryPool(buffer_, timestamps_, 0, commands.size() + 1);
    for (size_t i = 0, dispatches = 0; i < commands.size(); ++i) {
      if (i > 0 && (contents_->barriers[i] || timed)) record_barrier(api, buffer_);
      stamp(i);
      if (const auto* dispatch = std::get_if<Dispatch>(&commands[i])) {
        record_dispatch(*dispatch, dispatches++);
      } else if (const auto* copy = std::get_if<BufferCopy>(&commands[i])) {
        record_copy(api, buffer_, *copy, slots);
      } else {
        record_fill(api, buffer_, std::get<TextureFill>(commands[i]));
      }
    }
    if (timed) record_barrier(api, buffer_);
    stamp(commands.size());
    end_piece();
    device_.instance().check_validation();
  }

  std::shared_ptr<const Contents> contents_;
  const Device& device_;
  std::vector<int64_t> key_;
  Owned<VkDescriptorPool> descriptors_;
  std::vector<VkDescriptorSet> sets_;  // For each dispatch.
  Owned<VkQueryPool> timestamps_;
  Owned<VkCommandPool> pool_;
  std::vector<Queue::Piece> pieces_;
  VkCommandBuffer buffer_ = nullptr;  // The last piece's.
};

CommandList::CommandList(const Device& device, std::vector<Command> commands) {
  std::vector<PipelineKey> keys;
  for (const Command& command : commands) {
    if (const auto* dispatch = std::get_if<Dispatch>(&command)) keys.push_back(dispatch->pipeline);
  }
  std::vector<bool> barriers = find_barriers(commands);
  contents_ = std::make_shared<Contents>(device, std::move(commands), std::move(barriers),
                                         device.pipelines().find(keys));
}

void CommandList::enqueue(Queue& queue, std::span<const Range> slots, std::span<LaunchTime> times) {
  key_ = {times.empty() ? 0 : 1};
  for (const Range& slot : slots) {
    key_.insert(key_.end(), {slot.buffer ? static_cast<int64_t>(slot.buffer->serial()) : 0, slot.offset});
    if (slot.buffer) queue.keep(slot.buffer);
  }
  // One that an earlier batch still holds cannot be submitted again.
  auto found = std::ranges::find_if(
      recent_, [&](const auto& bound) { return bound.use_count() == 1 && bound->key() == key_; });
  if (found == recent_.end()) {
    if (recent_.size() == kKeptBindings) recent_.pop_back();
    recent_.push_front(std::make_shared<Bound>(contents_, slots, !times.empty(), key_));
  } else {
    recent_.splice(recent_.begin(), recent_, found);
  }
  const std::shared_ptr<Bound>& bound = recent_.front();
  for (const Queue::Piece& piece : bound->pieces()) queue.add(piece);
  queue.keep(bound);
  if (!times.empty()) queue.when_done([bound, times] { bound->read_times(times); });
}

void CommandList::run(std::span<LaunchTime> times) {
  contents_->device.with_queue([&](nybble::Queue& queue) { enqueue(static_cast<Queue&>(queue), {}, times); });
}

std::shared_ptr<Texture> upload_texture(const Device& device, const void* data, int64_t bytes,
                                        int64_t width) {
  const VkExtent2D extent{static_cast<uint32_t>(width),
                          static_cast<uint32_t>(bytes / Texture::kTexelBytes / width)};
  std::shared_ptr<Texture> texture = device.allocator().allocate(extent);
  CommandList(device, {TextureFill{upload(device, data, bytes), texture}}).run();
  return texture;
}

}  // namespace nybble::vulkan
