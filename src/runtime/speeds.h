#pragma once

#include "backends/backend.h"

namespace nybble {

// A device's ceilings.
struct Speeds {
  double flops_per_us = 0;  // In float32.
  double bytes_per_us = 0;
};

// Measured once, in a fraction of a second, and then kept in the cache folder, so that what is chosen by them
// repeats.
Speeds speeds_of(const DeviceInfo& device);

}  // namespace nybble
