#include "backends/cpu/weight_store.h"

#include <utility>

#include "backends/cpu/operator.h"
#include "base/pages.h"
#include "device/weight_cache.h"

namespace nybble::cpu {

// Of the sources, which decide how weights are packed. The build generates it.
std::string_view source_digest();

namespace {

constexpr int64_t kWorthAFile = 256 << 10;

WeightCache& host_weights() {
  static auto& cache = *new WeightCache;  // Other threads may outlive static destructors.
  return cache;
}

}  // namespace

// Blocks grow with the model, so that a small one stays small and a large one gets huge pages.
std::byte* WeightStore::allocate_aligned(int64_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  if (bytes > left_) {
    trim();
    total_ += bytes;
    left_ = total_ < kHugePageSize / 2 ? bytes : bytes + 32 * kHugePageSize;
    next_ = blocks_.emplace_back(allocate_pages(left_)).get();
  }
  left_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

// Frees what is left of the last huge page.
void WeightStore::trim() { release_unused_pages(next_, std::exchange(left_, 0)); }

const std::byte* WeightStore::shared(const Key& key, const std::function<void(const Allocate&)>& pack) {
  auto make = [&]() -> std::shared_ptr<const std::byte> {
    // What was only ever in memory, as a decrypted model is, must not reach the disk.
    const bool may_keep = files_ && !key.sources().empty();
    const Digest name = Key(key, source_digest()).digest();
    if (const auto mapped = may_keep ? files_->find(name) : std::nullopt)
      return {mapped->file, mapped->bytes.data()};
    std::shared_ptr<std::byte> memory;
    size_t bytes_to_keep = 0;
    pack([&](int64_t bytes) {
      if (may_keep && bytes >= kWorthAFile) {
        bytes_to_keep = bytes;
        memory = allocate_pages(bytes);
      } else {
        std::byte* start = allocate_aligned(std::max<int64_t>(bytes, 1));
        memory = {blocks_.back(), start};
      }
      return memory.get();
    });
    for (const auto& file : key.sources()) file->require_unchanged();  // Or the key would lie.
    if (const auto mapped =
            bytes_to_keep > 0 ? files_->add(name, {memory.get(), bytes_to_keep}) : std::nullopt)
      return {mapped->file, mapped->bytes.data()};
    return memory;
  };
  return shared_.emplace_back(host_weights().get<std::byte>(key, make)).get();
}

void WeightStore::finish() {
  trim();
  if (files_) files_->evict();
}

}  // namespace nybble::cpu
