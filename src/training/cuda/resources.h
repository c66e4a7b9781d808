// Owners of a device's memory, streams, events and graphs.
#pragma once

#include <functional>
#include <memory>

#include "training/cuda/device.h"

namespace nybble::cuda {

struct Destroyer {
  const Device* device = nullptr;
  Handle kind = Handle::Memory;

  void operator()(void* handle) const { device->module().destroy(device->index(), kind, handle); }
};
using Owned = std::unique_ptr<void, Destroyer>;

// Null for no bytes.
Owned allocate(const Device& device, int64_t bytes);
Owned make_event(const Device& device);
// Both must have been recorded and waited for.
double microseconds_between(const Owned& start, const Owned& end);

struct CapturedGraph {
  Owned executable;
  int64_t nodes = 0;
};

class Stream {
 public:
  explicit Stream(const Device& device);

  void* handle() const { return stream_.get(); }

  // In any direction. Host memory must stay as it is until the next `wait`.
  void copy(void* to, const void* from, int64_t bytes) const;
  void record(const Owned& event) const;
  void wait() const;

  // What `enqueue` puts on this stream is kept instead of run.
  CapturedGraph capture(const std::function<void()>& enqueue) const;
  void replay(const CapturedGraph& graph) const;
  // Waits for what `enqueue` puts on this stream, and returns its microseconds on the device's clock.
  double time(const std::function<void()>& enqueue) const;

 private:
  const Device& device_;
  Owned stream_;
};

}  // namespace nybble::cuda
