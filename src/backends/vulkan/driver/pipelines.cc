#include "backends/vulkan/driver/pipelines.h"

#include <algorithm>
#include <shared_mutex>
#include <thread>

#include "backends/vulkan/driver/cache_file.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/process.h"

namespace nybble::vulkan {

namespace {

// Held while a pipeline compiles. A driver crashes if the process exits under it.
std::shared_mutex& compiling() {
  static auto& mutex = *new std::shared_mutex;
  static const int generation = fork_generation();
  static std::once_flag registered;
  std::call_once(
      registered, before_threads_end, +[] {
        if (fork_generation() == generation) mutex.lock();
      });
  return mutex;
}

// Adds the execution mode SignedZeroInfNanPreserve for float32, without which a compiler may assume that a
// mask's minus infinity never occurs. Not every device has it, so it cannot be in the shaders' source.
std::vector<uint32_t> keeping_specials(std::span<const uint32_t> code) {
  constexpr uint32_t kOpExtension = 10, kOpEntryPoint = 15, kOpExecutionMode = 16, kOpCapability = 17;
  constexpr uint32_t kCapability = 4466, kMode = 4461, kHeaderWords = 5;
  const auto name = std::bit_cast<std::array<uint32_t, 6>>(std::array<char, 24>{"SPV_KHR_float_controls"});
  std::vector<uint32_t> result(code.begin(), code.begin() + kHeaderWords);
  std::span<const uint32_t> rest = code.subspan(kHeaderWords);
  auto copy_instruction = [&] {
    result.insert(result.end(), rest.begin(), rest.begin() + (rest[0] >> 16));
    rest = rest.subspan(rest[0] >> 16);
  };
  while ((rest[0] & 0xFFFF) == kOpCapability) copy_instruction();
  result.insert(result.end(), {2 << 16 | kOpCapability, kCapability, 7 << 16 | kOpExtension});
  result.insert(result.end(), name.begin(), name.end());
  while ((rest[0] & 0xFFFF) != kOpEntryPoint) copy_instruction();
  const uint32_t entry = rest[2];
  copy_instruction();
  result.insert(result.end(), {4 << 16 | kOpExecutionMode, entry, kMode, 32});
  result.insert(result.end(), rest.begin(), rest.end());
  return result;
}

std::map<std::string, double> statistics_of(const Device& device, VkPipeline pipeline) {
  const VkPipelineExecutableInfoKHR executable{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, nullptr,
                                               pipeline};
  auto list = [&](uint32_t* count, VkPipelineExecutableStatisticKHR* found) {
    check(device.api().vkGetPipelineExecutableStatisticsKHR(device.handle(), &executable, count, found),
          "tell of a pipeline");
  };
  std::map<std::string, double> statistics;
  for (const auto& found : enumerate<VkPipelineExecutableStatisticKHR>(
           list, {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR})) {
    if (found.format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
      statistics[found.name] = static_cast<double>(found.value.u64);
  }
  return statistics;
}

std::string description_of(const PipelineKey& key) {
  std::string words = text("{} {}", module_of(key.shader).name, key.threads);
  for (const int64_t constant : key.constants) words += text(" {}", constant);
  return words;
}

}  // namespace

Pipelines::Pipelines(const Device& device)
    : device_(device), cores_(std::max(std::thread::hardware_concurrency(), 1U)) {
  const Api& api = device.api();
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  for (uint32_t i = 0; i < kBufferBindings + (device.capabilities().textures ? kTextureBindings : 0); ++i) {
    bindings.push_back(
        {i, i < kBufferBindings ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER : VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, 1,
         VK_SHADER_STAGE_COMPUTE_BIT});
  }
  set_layout_ = device.create(api.vkCreateDescriptorSetLayout, api.vkDestroyDescriptorSetLayout,
                              {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                               .bindingCount = static_cast<uint32_t>(bindings.size()),
                               .pBindings = bindings.data()});
  const VkDescriptorSetLayout set_layout = set_layout_;
  const VkPushConstantRange push_constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, kPushConstantBytes};
  layout_ = device.create(api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout,
                          {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                           .setLayoutCount = 1,
                           .pSetLayouts = &set_layout,
                           .pushConstantRangeCount = 1,
                           .pPushConstantRanges = &push_constants});

  const VkPhysicalDeviceProperties& properties = device.adapter().properties;
  identity_ = text("{:x}-", properties.driverVersion);
  for (uint8_t byte : properties.pipelineCacheUUID) identity_ += text("{:02x}", byte);
  path_ = device.cache_path(".pipelines");
  const std::string data = path_ ? read_cache_file(*path_, identity_) : "";
  saved_bytes_ = data.size();
  cache_ = device.create(api.vkCreatePipelineCache, api.vkDestroyPipelineCache,
                         {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                          .initialDataSize = data.size(),
                          .pInitialData = data.data()});
}

Owned<VkPipeline> Pipelines::compile(const PipelineKey& key) const {
  const Api& api = device_.api();
  const ShaderModule& shader = module_of(key.shader);
  const std::vector<uint32_t> code = device_.capabilities().keeps_specials
                                         ? keeping_specials(shader.code)
                                         : std::vector(shader.code.begin(), shader.code.end());
  const auto module = device_.create(api.vkCreateShaderModule, api.vkDestroyShaderModule,
                                     {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = 4 * code.size(),
                                      .pCode = code.data()});

  const auto subgroup_size = static_cast<uint32_t>(device_.capabilities().subgroup_size);
  std::vector<uint32_t> values = {static_cast<uint32_t>(key.threads), subgroup_size};
  for (int64_t constant : key.constants) values.push_back(static_cast<uint32_t>(constant));
  std::vector<VkSpecializationMapEntry> entries;
  for (uint32_t i = 0; i < values.size(); ++i) entries.push_back({i, 4 * i, 4});
  const VkSpecializationInfo specialization{static_cast<uint32_t>(entries.size()), entries.data(),
                                            4 * values.size(), values.data()};

  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .module = module,
                                             .pName = "main",
                                             .pSpecializationInfo = &specialization},
                                   .layout = layout_};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo required_size{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr, subgroup_size};
  if (subgroup_size != 0 && key.threads >= subgroup_size) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    if (device_.adapter().requests_subgroup_size) chain(info.stage, required_size);
  }
  const auto& on_compiled = device_.adapter().on_compiled;
  if (on_compiled) info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  // For all, since NVIDIA's driver can take one without it from its cache, in place of one with it.
  info.flags |= VK_PIPELINE_CREATE_DISPATCH_BASE_BIT;
  const double start_us = steady_clock_us();
  VkPipeline pipeline{};
  check(api.vkCreateComputePipelines(device_.handle(), cache_, 1, &info, nullptr, &pipeline),
        text("compile the shader {}", shader.name));
  if (on_compiled)
    on_compiled(
        {description_of(key), (steady_clock_us() - start_us) / 1e6, statistics_of(device_, pipeline)});
  return {pipeline,
          [this](VkPipeline done) { device_.api().vkDestroyPipeline(device_.handle(), done, nullptr); }};
}

bool Pipelines::request(std::span<const PipelineKey> keys) {
  const std::scoped_lock lock(mutex_);
  bool are_ready = true;
  ++finds_;
  for (const PipelineKey& key : keys) {
    if (!pipelines_.contains(key)) {
      auto make = [this, key] {
        cores_.acquire();
        const Owned<decltype(&cores_)> core(&cores_, [](auto* cores) { cores->release(); });
        const std::shared_lock busy(compiling());
        return std::make_shared<const Owned<VkPipeline>>(compile(key));
      };
      pipelines_.emplace(key, Entry{std::async(std::launch::async, make)});
    }
    Entry& entry = pipelines_.at(key);
    entry.last_find = finds_;
    are_ready &= entry.is_ready();
  }
  return are_ready;
}

std::vector<Pipeline> Pipelines::find(std::span<const PipelineKey> keys) {
  std::unique_lock lock(mutex_);
  const bool waits = !request(keys);
  std::vector<std::shared_future<Pipeline>> pending;
  bool has_new = false;
  for (const PipelineKey& key : keys) {
    pending.push_back(pipelines_.at(key).pipeline);
    has_new |= pipelines_.at(key).made.expired();
  }
  lock.unlock();
  for (const auto& pipeline : pending) pipeline.wait();
  lock.lock();

  std::vector<Pipeline> found;
  for (size_t i = 0; i < keys.size(); ++i) {
    auto entry = pipelines_.extract(keys[i]);  // One that failed stays out, so that it is tried again.
    found.push_back(pending[i].get());
    if (entry) entry.mapped().made = found.back();
    pipelines_.insert(std::move(entry));
  }
  if (!has_new) return found;
  has_unsaved_ = true;
  if (!waits) return found;  // Saving takes as long as compiling, which this run was spared.
  if (std::chrono::steady_clock::now() >= next_save_) save();
  trim();
  return found;
}

void Pipelines::trim() {
  // Enough for a model that is opened again. A software driver takes megabytes for each.
  constexpr size_t kKeptUnused = 48;
  const std::scoped_lock lock(mutex_);
  std::multimap<int64_t, const PipelineKey*, std::greater<>> unused;
  for (const auto& [key, entry] : pipelines_) {
    if (entry.is_ready() && entry.made.use_count() <= 1) unused.emplace(entry.last_find, &key);
  }
  for (size_t count = 0; const auto& [last_find, key] : unused) {
    if (++count > kKeptUnused) pipelines_.erase(pipelines_.find(*key));
  }
}

void Pipelines::save() {
  const std::scoped_lock lock(mutex_);
  if (!path_ || !std::exchange(has_unsaved_, false)) return;
  size_t size = 0;
  const auto get_data = device_.api().vkGetPipelineCacheData;
  if (get_data(device_.handle(), cache_, &size, nullptr) != VK_SUCCESS || size == saved_bytes_) return;
  std::string data(size, '\0');
  if (get_data(device_.handle(), cache_, &size, data.data()) != VK_SUCCESS) return;
  data.resize(size);
  write_cache_file(*path_, identity_, data);
  saved_bytes_ = size;
  next_save_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
}

}  // namespace nybble::vulkan
