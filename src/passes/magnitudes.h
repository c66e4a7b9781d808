// Moving a constant from one operation to another changes only the rounding, unless a value then overflows,
// underflows or is absorbed. Rules ask here first.
#pragma once

#include <cmath>

#include "ir/graph.h"

namespace nybble {

// Bounds on the sizes of a tensor's elements.
struct Magnitudes {
  static constexpr double kOrdinary = 0x1p30;  // A few such factors stay far inside float32's range.

  double least = INFINITY;  // Of those that are not 0.
  double most = 0;          // Infinite for NaN, and for a tensor that is not constant.

  bool is_ordinary() const { return most <= kOrdinary; }
};

// It reads stored weights, but does not compute what follows from them.
Magnitudes magnitudes_of(const Graph& graph, NodeId id);

// Whether (x * a) * b may be computed as x * (a * b).
bool can_merge_factors(const Magnitudes& a, const Magnitudes& b);

// Whether (x + a) + b may be computed as x + (a + b). Adding a huge a rounds x, which models do on purpose.
inline bool can_merge_terms(const Magnitudes& a) { return a.most <= 0x1p16; }

}  // namespace nybble
