#pragma once

#include <array>
#include <bit>
#include <chrono>
#include <filesystem>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <semaphore>
#include <span>
#include <vector>

#include "backends/vulkan/driver/device.h"
#include "kernels/vulkan/shaders.h"

namespace nybble::vulkan {

struct PipelineKey {
  Shader shader{};
  int64_t threads = 0;
  std::vector<int64_t> constants;  // The shader's specialization constants, from number 2 on.

  auto operator<=>(const PipelineKey&) const = default;
};

// The constants that a shader's interface declares, from the structures that hold them.
template <class... Groups>
std::vector<int64_t> specialize(const Groups&... groups) {
  std::vector<int64_t> constants;
  auto add = [&]<class Group>(const Group& group) {
    for (const auto [id, bits] :
         std::bit_cast<std::array<std::array<uint32_t, 2>, sizeof(Group) / 8>>(group)) {
      constants.resize(std::max<size_t>(constants.size(), id - 1));
      constants[id - 2] = bits;
    }
  };
  (add(groups), ...);
  return constants;
}

using Pipeline = std::shared_ptr<const Owned<VkPipeline>>;

// Makes each pipeline once, through a cache that lasts on disk. Safe to share between threads.
class Pipelines {
 public:
  explicit Pipelines(const Device& device);

  VkDescriptorSetLayout set_layout() const { return set_layout_; }
  VkPipelineLayout layout() const { return layout_; }
  // Has other threads compile those that are new. Returns whether all are ready.
  bool request(std::span<const PipelineKey> keys);
  // Likewise, but waits for them.
  std::vector<Pipeline> find(std::span<const PipelineKey> keys);
  // Frees those that nothing uses, but for the latest few.
  void trim();
  // Writes the cache if it has grown. `find` does so too, but no more than once in a while.
  void save();

 private:
  struct Entry {
    std::shared_future<Pipeline> pipeline;
    std::weak_ptr<const Owned<VkPipeline>> made;  // Once it has been handed out.
    int64_t last_find = 0;

    bool is_ready() const { return pipeline.wait_for(std::chrono::seconds(0)) == std::future_status::ready; }
  };

  Owned<VkPipeline> compile(const PipelineKey& key) const;

  const Device& device_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  Owned<VkPipelineCache> cache_;
  std::optional<std::filesystem::path> path_;
  std::string identity_;

  std::counting_semaphore<> cores_;
  std::recursive_mutex mutex_;
  std::map<PipelineKey, Entry> pipelines_;
  int64_t finds_ = 0;
  bool has_unsaved_ = false;
  size_t saved_bytes_ = 0;
  std::chrono::steady_clock::time_point next_save_;
};

}  // namespace nybble::vulkan
