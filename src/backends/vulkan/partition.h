#pragma once

#include <memory>
#include <span>

#include "backends/backend.h"
#include "backends/vulkan/driver/device.h"

namespace nybble::vulkan {

// The device and the graph outlive the partition.
std::unique_ptr<Partition> compile_partition(const Device& device, Precision precision, const Graph& graph,
                                             std::span<const NodeId> nodes);

}  // namespace nybble::vulkan
