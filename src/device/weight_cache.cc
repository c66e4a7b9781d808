#include "device/weight_cache.h"

namespace nybble {

std::shared_ptr<const void> WeightCache::get_erased(
    const Digest& digest, const std::function<std::shared_ptr<const void>()>& pack) {
  std::shared_ptr<Entry> entry;
  {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& item) {
        return item.second.use_count() == 1 && item.second->packed.expired();
      });
      next_sweep_ = 2 * entries_.size() + 64;
    }
    std::shared_ptr<Entry>& slot = entries_[digest];
    entry = slot = slot ? slot : std::make_shared<Entry>();
  }
  const std::scoped_lock lock(entry->mutex);
  std::shared_ptr<const void> packed = entry->packed.lock();
  if (!packed) entry->packed = packed = pack();
  return packed;
}

}  // namespace nybble
