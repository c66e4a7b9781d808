#include "backends/vulkan/driver/commands.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

constexpr int64_t kLargestGroupCount = 65535;
constexpr VkPipelineStageFlags kStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

struct Access {
  const Buffer* buffer;
  int64_t begin, end;
  bool writes;

  bool conflicts_with(const Access& other) const {
    return (writes || other.writes) && buffer == other.buffer && begin < other.end && other.begin < end;
  }
};

std::vector<Access> accesses_of(const Command& command) {
  std::vector<Access> accesses;
  auto add = [&](const Range& range, bool writes) {
    if (range.size > 0)
      accesses.push_back({range.buffer.get(), range.offset, range.offset + bound_size(range), writes});
  };
  if (const auto* dispatch = std::get_if<Dispatch>(&command)) {
    for (size_t i = 0; i < dispatch->buffers.size(); ++i)
      add(dispatch->buffers[i], (dispatch->written >> i & 1) != 0);
  } else if (const auto* transfer = std::get_if<Transfer>(&command)) {
    add(transfer->source, false);
    add(transfer->destination, true);
  } else {
    add(std::get<TextureFill>(command).source, false);
  }
  return accesses;
}

void record_barrier(const Api& api, VkCommandBuffer buffer, VkPipelineStageFlags next_stages,
                    VkAccessFlags next_access) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, next_access};
  api.CmdPipelineBarrier(buffer, kStages, next_stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

void record_transfer(const Api& api, VkCommandBuffer buffer, const Transfer& transfer) {
  const auto& [source, destination] = transfer;
  const VkBufferCopy region{static_cast<VkDeviceSize>(source.offset),
                            static_cast<VkDeviceSize>(destination.offset),
                            static_cast<VkDeviceSize>(round_up(source.size, 4))};
  if (region.size > 0)
    api.CmdCopyBuffer(buffer, source.buffer->handle(), destination.buffer->handle(), 1, &region);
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
    api.CmdPipelineBarrier(buffer, kStages, kStages, 0, 0, nullptr, 0, nullptr, 1, &barrier);
  };
  const VkBufferImageCopy region{
      .bufferOffset = static_cast<VkDeviceSize>(fill.source.offset),
      .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
      .imageExtent = {fill.texture->extent().width, fill.texture->extent().height, 1}};
  change_layout(VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL);
  api.CmdCopyBufferToImage(buffer, fill.source.buffer->handle(), fill.texture->handle(),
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
  if (!images.empty()) device.api().UpdateDescriptorSets(device.handle(), 1, &write, 0, nullptr);
}

}  // namespace

int64_t bound_size(const Range& range) { return round_up(range.size, 4 * sizeof(int64_t)); }

std::vector<bool> find_barriers(std::span<const Command> commands) {
  std::vector<bool> barriers;
  std::vector<Access> pending;
  for (const Command& command : commands) {
    const std::vector<Access> accesses = accesses_of(command);
    barriers.push_back(std::ranges::find_first_of(pending, accesses, &Access::conflicts_with) !=
                       pending.end());
    if (barriers.back()) pending.clear();
    pending.insert(pending.end(), accesses.begin(), accesses.end());
  }
  return barriers;
}

CommandList::CommandList(const Device& device, std::vector<Command> commands)
    : device_(device), commands_(std::move(commands)) {
  const Api& api = device.api();
  std::vector<PipelineKey> keys;
  for (const Command& command : commands_) {
    if (const auto* dispatch = std::get_if<Dispatch>(&command)) keys.push_back(dispatch->pipeline);
  }
  if (!keys.empty()) {
    pipelines_ = device.pipelines().find(keys);
    bind_buffers();
  }
  command_pool_ = device.create(api.CreateCommandPool, api.DestroyCommandPool,
                                {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                 .queueFamilyIndex = device.adapter().queue_family});
  fence_ = device.create(api.CreateFence, api.DestroyFence, {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO});
  plain_ = record(false);
}

void CommandList::bind_buffers() {
  const Api& api = device_.api();
  const auto count = static_cast<uint32_t>(pipelines_.size());
  const VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count * kBufferBindings},
                                        {VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, count * kTextureBindings}};
  descriptor_pool_ = device_.create(api.CreateDescriptorPool, api.DestroyDescriptorPool,
                                    {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                     .maxSets = count,
                                     .poolSizeCount = device_.capabilities().textures ? 2U : 1U,
                                     .pPoolSizes = sizes});
  const std::vector<VkDescriptorSetLayout> layouts(count, device_.pipelines().set_layout());
  const VkDescriptorSetAllocateInfo allocation{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                               descriptor_pool_, count, layouts.data()};
  sets_.resize(count);
  check(api.AllocateDescriptorSets(device_.handle(), &allocation, sets_.data()), "allocate descriptors");

  auto set = sets_.begin();
  for (const Command& command : commands_) {
    const auto* dispatch = std::get_if<Dispatch>(&command);
    if (dispatch == nullptr) continue;
    std::array<VkDescriptorBufferInfo, kBufferBindings> buffers{};
    for (size_t i = 0; i < buffers.size(); ++i) {
      const bool given = i < dispatch->buffers.size() && dispatch->buffers[i].size > 0;
      const Range& range = given ? dispatch->buffers[i] : device_.allocator().placeholder();
      buffers[i] = {range.buffer->handle(), static_cast<VkDeviceSize>(range.offset),
                    static_cast<VkDeviceSize>(bound_size(range))};
    }
    bind_textures(device_, *set, dispatch->textures);
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = *set++,
                                     .descriptorCount = kBufferBindings,
                                     .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                     .pBufferInfo = buffers.data()};
    api.UpdateDescriptorSets(device_.handle(), 1, &write, 0, nullptr);
  }
}

VkCommandBuffer CommandList::record(bool timed) {
  const Api& api = device_.api();
  const VkCommandBufferAllocateInfo allocation{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                               command_pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBuffer buffer = nullptr;
  check(api.AllocateCommandBuffers(device_.handle(), &allocation, &buffer), "allocate a command buffer");
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(api.BeginCommandBuffer(buffer, &begin), "record commands");

  // A timestamp ends one launch and starts the next, so the launches' times add up to the whole. Each
  // includes the barrier that makes its result visible.
  auto stamp = [&](size_t number) {
    if (timed) api.CmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_, number);
  };
  if (timed) api.CmdResetQueryPool(buffer, timestamps_, 0, commands_.size() + 1);

  const std::vector<bool> barriers = find_barriers(commands_);
  const VkPipelineLayout layout = device_.pipelines().layout();
  for (size_t i = 0, next = 0; i < commands_.size(); ++i) {
    // The first barrier orders this run after earlier submissions.
    if (i == 0 || barriers[i] || timed) record_barrier(api, buffer, kStages, kReads | kWrites);
    stamp(i);
    if (const auto* dispatch = std::get_if<Dispatch>(&commands_[i])) {
      api.CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_[next]);
      api.CmdBindDescriptorSets(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &sets_[next++], 0,
                                nullptr);
      api.CmdPushConstants(buffer, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, kPushConstantBytes,
                           dispatch->parameters.data());
      const int64_t lines = ceil_div(dispatch->groups, kLargestGroupCount);
      api.CmdDispatch(buffer, ceil_div(dispatch->groups, lines), lines, 1);
    } else if (const auto* transfer = std::get_if<Transfer>(&commands_[i])) {
      record_transfer(api, buffer, *transfer);
    } else {
      record_fill(api, buffer, std::get<TextureFill>(commands_[i]));
    }
  }
  record_barrier(api, buffer, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  stamp(commands_.size());
  check(api.EndCommandBuffer(buffer), "record commands");
  device_.instance().check_validation();
  return buffer;
}

void CommandList::run(std::span<LaunchTime> times) {
  if (times.empty()) return device_.execute(plain_, fence_);
  if (timed_ == nullptr) {
    if (device_.adapter().timestamp_bits == 0) {
      fail(ErrorKind::Unsupported, "{} has no timestamps to profile with", device_.adapter().info.name);
    }
    timestamps_ = device_.create(device_.api().CreateQueryPool, device_.api().DestroyQueryPool,
                                 {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = static_cast<uint32_t>(commands_.size() + 1)});
    timed_ = record(true);
  }
  device_.execute(timed_, fence_);
  read_times(times);
}

void CommandList::read_times(std::span<LaunchTime> times) const {
  std::vector<uint64_t> ticks(commands_.size() + 1);
  check(device_.api().GetQueryPoolResults(device_.handle(), timestamps_, 0, ticks.size(),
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

Range upload(const Device& device, const void* data, int64_t bytes) {
  constexpr int64_t kLargestPiece = 16 << 20;  // Bounds the host memory that staging takes.
  Range destination = device.allocator().allocate(Memory::Device, bytes);
  const Range staging = device.allocator().allocate(Memory::Upload, std::min(bytes, kLargestPiece));
  for (int64_t done = 0; done < bytes; done += kLargestPiece) {
    const int64_t piece = std::min(bytes - done, kLargestPiece);
    staging.buffer->write(0, static_cast<const std::byte*>(data) + done, piece);
    CommandList(device, {Transfer{staging.part(0, piece), destination.part(done, piece)}}).run();
  }
  return destination;
}

std::shared_ptr<Texture> upload_texture(const Device& device, const void* data, int64_t bytes,
                                        int64_t width) {
  const VkExtent2D extent{static_cast<uint32_t>(width),
                          static_cast<uint32_t>(bytes / Texture::kTexelBytes / width)};
  std::shared_ptr<Texture> texture = device.allocator().allocate(device, extent);
  CommandList(device, {TextureFill{upload(device, data, bytes), texture}}).run();
  return texture;
}

}  // namespace nybble::vulkan
