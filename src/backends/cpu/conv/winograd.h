// 3x3 convolution by Winograd's F(4x4, 3x3), with a quarter of the multiplications.
//
// Weights are transformed as they are used, a block at a time. They are thus stored only once, at their
// own size, and each input shape can choose between this and the direct product.
#pragma once

#include "backends/cpu/gemm/tiled_gemm.h"

namespace nybble::cpu {

// Whether the form fits, and integer sums of these [N,3,3,C] weights stay within the exact range.
bool suits_winograd(const Conv& op, const Tensor& weights, const RawWeights& raw, const InputForm& form);

// Nothing if the problem is faster done directly.
std::optional<Kernel> bind_winograd(const GemmProblem& problem, const PackedPanels& weights,
                                    const Finisher& finisher, int threads);

}  // namespace nybble::cpu
