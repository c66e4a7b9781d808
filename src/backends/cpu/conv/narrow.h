#pragma once

#include "backends/cpu/conv/patch.h"
#include "backends/cpu/gemm/finisher.h"

namespace nybble::cpu {

// For a convolution with constant weights. Empty unless kernels/cpu/conv/narrow.h can do it.
Binder compile_narrow_conv(Compilation& context, const Finisher& finisher);

}  // namespace nybble::cpu
