// What only the operating system knows of the processor.
#pragma once

#include "base/cpu_info.h"

namespace nybble::os {

bool request_amx_tiles();    // On x86-64.
CpuFeatures arm_features();  // On Arm64.

}  // namespace nybble::os
