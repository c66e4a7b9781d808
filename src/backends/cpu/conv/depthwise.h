#pragma once

#include "backends/cpu/conv/patch.h"
#include "backends/cpu/gemm/finisher.h"
#include "backends/cpu/gemm/panels.h"

namespace nybble::cpu {

// For one output channel to each input channel, and constant weights.
Binder compile_depthwise(Compilation& context, const RawWeights& raw, const InputForm& form,
                         const Finisher& finisher);

}  // namespace nybble::cpu
