#include "device/device.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/fork.h"

namespace nybble {

Buffer::Buffer(const Device* device, int64_t size) : device_(device), size_(size) {
  static std::atomic<uint64_t> count = 0;
  serial_ = ++count;
}

void Queue::copy(const Address& to, const Address& from, int64_t bytes) {
  std::copy_n(from.host, bytes, to.host);
}

Device::Device() : fork_generation_(fork_generation()) {}

bool Device::is_inherited() const { return fork_generation_ != fork_generation(); }

void Device::with_queue(const std::function<void(Queue&)>& use) const {
  if (is_inherited()) fail(ErrorKind::Device, "memory on {} is not inherited through fork", name());
  std::unique_ptr<Queue> queue;
  if (const std::scoped_lock lock(mutex_); !spare_queues_.empty()) {
    queue = std::move(spare_queues_.back());
    spare_queues_.pop_back();
  }
  if (!queue) queue = make_queue();
  use(*queue);
  queue->finish();
  queue->settle();
  const std::scoped_lock lock(mutex_);
  spare_queues_.push_back(std::move(queue));
}

}  // namespace nybble
