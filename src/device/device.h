// Memory that the host cannot address, and the queues that work on it. A backend that computes in host
// memory has no Device, and its queue is the plain Queue.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace nybble {

class Device;

class Buffer {
 public:
  Buffer(const Device* device, int64_t size);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  const Device& device() const { return *device_; }
  int64_t size() const { return size_; }
  // Never used again for another buffer, as its address may be.
  uint64_t serial() const { return serial_; }

 private:
  const Device* device_;
  int64_t size_;
  uint64_t serial_;
};

// Where some bytes are: in host memory, in a buffer, or in both.
struct Address {
  std::byte* host = nullptr;
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;  // Into the buffer.

  Address operator+(int64_t bytes) const { return {host ? host + bytes : nullptr, buffer, offset + bytes}; }
};

// The end of some submitted work.
class Event {
 public:
  virtual ~Event() = default;

  // Returns when the work is done and what it downloads has arrived. Throws if it failed.
  virtual void wait() = 0;
};

// Work that runs in the order in which it was added. One thread uses a queue at a time. Host memory is read
// when work is added, and written when its event is waited for. This base class does everything at once.
class Queue {
 public:
  virtual ~Queue() = default;

  // Of an address that has both, the buffer is taken.
  virtual void copy(const Address& to, const Address& from, int64_t bytes);
  // Starts what has been added. Null if nothing is left to wait for.
  virtual std::shared_ptr<Event> submit() { return nullptr; }
  // After a failure: drops what has not started, waits for the rest, and writes no host memory.
  virtual void abandon() noexcept {}
  // Between runs: frees staging memory that recent ones have not needed.
  virtual void settle() {}

  void finish() {
    if (const std::shared_ptr<Event> event = submit()) event->wait();
  }
};

// Safe to share between threads.
class Device {
 public:
  // Buffers are padded to this, and a tensor starts at a multiple of it.
  static constexpr int64_t kAlignment = 256;

  Device();
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  // Uninitialised. The buffer keeps the device open.
  virtual std::shared_ptr<Buffer> allocate(int64_t bytes) const = 0;
  virtual std::unique_ptr<Queue> make_queue() const = 0;

  // Lends a queue, and finishes what `use` adds to it.
  void with_queue(const std::function<void(Queue&)>& use) const;
  // In a forked child a driver has lost its threads, and freeing its objects would free the parent's.
  bool is_inherited() const;

 protected:
  void drop_queues() { spare_queues_.clear(); }  // For a destructor, since queues need the whole device.

 private:
  int fork_generation_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Queue>> spare_queues_;
};

}  // namespace nybble
