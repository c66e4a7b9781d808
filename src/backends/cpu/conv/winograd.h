// 3x3 convolution by Winograd's F(4x4, 3x3), with a quarter of the multiplications.
//
// Weights are transformed as they are used, a block at a time. They are thus stored only once, at their
// own size, and each input shape can choose between this and the direct product.
//
// A *tile* of 4x4 outputs is made from a *window* of 6x6 pixels. The transforms mix the whole window, and
// leave each output's *field* of 3x3 only by cancelling. In floats, the error that remains is in proportion
// to the window's *peak*, its largest size. So a tile whose peak dwarfs a field's, or is not finite, is
// computed directly.
#pragma once

#include "backends/cpu/gemm/tiled_gemm.h"

namespace nybble::cpu {

// Whether the form fits, and integer sums of these [N,3,3,C] weights stay within the exact range.
// Float weights must have a modest `peak`.
bool suits_winograd(const Conv& op, const Tensor& weights, float peak, const RawWeights& raw,
                    const InputForm& form);

struct WinogradKernel {
  Kernel kernel;
  double time;  // Expected, as a multiple of TiledGemm's.
};

// Nothing if the problem is faster done directly.
std::optional<WinogradKernel> bind_winograd(const GemmProblem& problem, const PackedPanels& weights,
                                            const Finisher& finisher, int threads);

}  // namespace nybble::cpu
