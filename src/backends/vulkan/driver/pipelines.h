#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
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

using Pipeline = std::shared_ptr<const Owned<VkPipeline>>;

// Makes each pipeline once, through a cache that lasts on disk. Safe to share between threads.
class Pipelines {
 public:
  explicit Pipelines(const Device& device);

  VkDescriptorSetLayout set_layout() const { return set_layout_; }
  VkPipelineLayout layout() const { return layout_; }
  // Compiles those that are new, in parallel.
  std::vector<Pipeline> find(std::span<const PipelineKey> keys);
  // Frees those that nothing uses, but for the latest few.
  void trim();
  // Writes the cache if it has grown. `find` does so too, but no more than once in a while.
  void save();

 private:
  struct Entry {
    Pipeline pipeline;
    int64_t last_find = 0;
  };

  Owned<VkPipeline> compile(const PipelineKey& key) const;

  const Device& device_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  Owned<VkPipelineCache> cache_;
  std::optional<std::filesystem::path> path_;
  std::string identity_;

  std::recursive_mutex mutex_;
  std::map<PipelineKey, Entry> pipelines_;
  int64_t finds_ = 0;
  bool has_unsaved_ = false;
  size_t saved_bytes_ = 0;
  std::chrono::steady_clock::time_point next_save_;
};

}  // namespace nybble::vulkan
