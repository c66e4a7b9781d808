#pragma once

#include <vector>

#include "backends/backend.h"
#include "nybble/nybble.h"

namespace nybble::api {

// Owns what its C description points to.
class DescribedDevice {
 public:
  explicit DescribedDevice(DeviceInfo device);
  DescribedDevice(const DescribedDevice&) = delete;
  DescribedDevice& operator=(const DescribedDevice&) = delete;

  const nybble_device_info* info() const { return &info_; }

 private:
  DeviceInfo device_;
  std::vector<const char*> variants_;
  nybble_device_info info_;
};

}  // namespace nybble::api
