// What ONNX Runtime knows as GPU memory. Vulkan's has no addresses, so these are only numbers, and each
// range that was written maps to a tensor that is never changed again. A result is thus handed over
// without a copy.
//
// ONNX Runtime copies a run's inputs to the device and its outputs back in calls of their own, and each
// would be a wait for the GPU. So what it writes stays on the host until it is read a second time: a plain
// run then uploads, computes and downloads in one submission, and a bound input ends up on the device.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "device/tensors.h"

namespace nybble::ort_plugin {

class DeviceMemory {
 public:
  using Flag = std::shared_ptr<std::atomic<bool>>;

  void* allocate(size_t bytes);
  void free(void* address);

  // `fetched`, if given, is set when the host asks for these bytes.
  void write(void* address, const Tensor& tensor, Flag fetched = nullptr);
  // For a run on `device`, or for the host if that is null. Bytes that were never written are zero.
  Tensor read(const void* address, DType dtype, const Shape& shape, const Device* device);
  void copy(void* to, const void* from, int64_t bytes);
  // If `address` still refers to the host memory at `source`, it gets a copy of its own.
  void detach(void* address, const void* source);

 private:
  struct Piece {
    Tensor bytes;
    Flag fetched;
    int reads = 0;
  };

  using Pieces = std::map<uintptr_t, Piece>;  // By start. They do not overlap.

  Pieces::iterator first_near(uintptr_t start);
  void erase(uintptr_t start, uintptr_t end);
  void require_allocated(uintptr_t start, int64_t bytes) const;
  std::optional<Piece> find_whole(uintptr_t start, int64_t bytes);
  Tensor assemble(uintptr_t start, int64_t bytes);

  std::mutex mutex_;
  uintptr_t next_address_ = uintptr_t{1} << 60;  // Beyond any host address.
  std::map<uintptr_t, uintptr_t> allocations_;   // From start to end.
  Pieces pieces_;
};

// One for all GPUs, since a tensor knows its own.
DeviceMemory& device_memory();

}  // namespace nybble::ort_plugin
