#pragma once

#include "backends/cpu/operator.h"

namespace nybble::cpu {

// GroupNorm and BatchNorm.
std::optional<std::string> refuse_channel_norm(const Graph& graph, const Node& node);
Binder compile_channel_norm(Compilation& context);

}  // namespace nybble::cpu
