// The two devices that have norm kernels in both directions, as the benchmark drives them.
#pragma once

#include "runtime/program.h"
#include "training/norm.h"

namespace nybble::bench {

class NormDevice {
 public:
  virtual ~NormDevice() = default;

  virtual std::shared_ptr<void> allocate(int64_t bytes) const = 0;
  // The host's own memory, if the device works on that; else a new copy of it.
  virtual std::shared_ptr<void> mirror(const Tensor& host) const = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) const = 0;  // In any direction.
  virtual int64_t workspace_bytes(const NormProblem& problem) const = 0;
  // Waits for the results.
  virtual void run(const NormForward& forward, const NormBackward* backward,
                   std::vector<ProfiledLaunch>* profile) = 0;
};

// Null for any other backend.
std::unique_ptr<NormDevice> make_norm_device(const DeviceInfo& device);

}  // namespace nybble::bench
