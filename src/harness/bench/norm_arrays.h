// The arrays of a norm's two directions, numbered so that they can be made, copied and checked in loops.
#pragma once

#include <array>

#include "training/norm.h"

namespace nybble::bench {

// Inputs come first.
enum NormArray : uint8_t {
  X,
  Dy,
  Scale,
  Bias,
  OldMean,
  OldVariance,
  Y,
  Dx,
  Mean,
  Inverse,
  NewMean,
  NewVariance,
  Dscale,
  Dbias,
  kArrays
};
using NormPointers = std::array<void*, kArrays>;

// Of `running`, only the conventions count.
inline NormForward forward_of(const NormProblem& problem, const NormPointers& p,
                              const RunningStatistics& running = {}, void* workspace = nullptr) {
  return {problem,
          p[X],
          p[Scale],
          p[Bias],
          p[Y],
          static_cast<float*>(p[Mean]),
          static_cast<float*>(p[Inverse]),
          {p[OldMean], p[OldVariance], p[NewMean], p[NewVariance], running.batch_weight, running.convention},
          workspace};
}

inline NormBackward backward_of(const NormProblem& problem, const NormPointers& p,
                                void* workspace = nullptr) {
  return {problem,
          p[X],
          p[Dy],
          p[Scale],
          p[Bias],
          static_cast<float*>(p[Mean]),
          static_cast<float*>(p[Inverse]),
          p[Dx],
          p[Dscale],
          p[Dbias],
          workspace};
}

}  // namespace nybble::bench
