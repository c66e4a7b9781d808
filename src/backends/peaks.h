// Kernels that do nothing useful, as fast as the device can, to measure its ceilings.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "backends/backend.h"

namespace nybble {

enum class Resource { Memory, Float32, Float16, Int8 };

struct PeakKernel {
  Resource resource = Resource::Memory;
  // Runs for some milliseconds. Returns the bytes or operations a microsecond, two for a multiply-add.
  std::function<double()> run;
};

// For the device and variant that `options` select; none if the backend has no use for speed. A resource
// may have several. Those for memory stream through about `memory_bytes`.
std::vector<PeakKernel> make_peak_kernels(std::string_view backend, const BackendOptions& options,
                                          int64_t memory_bytes);

}  // namespace nybble
