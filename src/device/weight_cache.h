#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "base/digest.h"

namespace nybble {

// Lets nodes, programs and sessions on one device share packed weights. It keeps nothing alive itself.
class WeightCache {
 public:
  // The key names the constants and their layout, and so the type too. `pack` returns a shared_ptr to that.
  template <class T, class Pack>
  std::shared_ptr<const T> get(const Key& key, const Pack& pack) {
    return std::static_pointer_cast<const T>(get_erased(key.digest(), pack));
  }

 private:
  struct Entry {
    std::mutex mutex;  // Held while it is packed, so that sessions that load side by side do that once.
    std::weak_ptr<const void> packed;
  };

  std::shared_ptr<const void> get_erased(const Digest& digest,
                                         const std::function<std::shared_ptr<const void>()>& pack);

  std::mutex mutex_;
  std::map<Digest, std::shared_ptr<Entry>> entries_;
  size_t next_sweep_ = 0;
};

}  // namespace nybble
