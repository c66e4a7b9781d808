// Where a bin of RoiAlign samples along one axis. roi_align.comp does the same.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "ir/sampling_ops.h"

namespace nybble {

template <class T>
struct RoiTaps {
  struct Tap {
    int32_t position;
    T weight;
  };

  std::vector<Tap> taps;  // Two for each sample that is inside the image.
  T samples = 0;          // With those outside, which count as 0.

  bool has_outside() const { return samples * 2 > static_cast<T>(taps.size()); }

  // Axis 0 runs down.
  void find(const RoiAlign& op, const T* box, int axis, int64_t bin, int64_t size) {
    const T offset = op.centred ? 0.5 : 0, length = static_cast<T>(size);
    const T start = box[1 - axis] * op.scale - offset;
    const T extent = box[3 - axis] * op.scale - offset - start;
    const T width = (op.centred ? extent : std::max<T>(extent, 1)) / op.bins[axis];
    const T edge = start + bin * width;
    samples = op.samples > 0 ? op.samples : std::fmax(std::ceil(width), 0);
    // However large the box, its own samples lie over half a pixel apart, and only so many are inside.
    const T first =
        op.samples > 0 || samples < 2 ? 0 : std::fmax(std::floor((-1 - edge) / (width / samples)) - 1, 0);
    const T count = std::fmin(samples - first, op.samples > 0 ? samples : 2 * length + 8);
    taps.clear();
    for (int64_t i = 0; size > 0 && i < count; ++i) {
      const T position = edge + (first + i + T{0.5}) * width / samples;
      if (!(position >= -1 && position <= length)) continue;
      const T inside = std::clamp<T>(position, 0, length - 1);
      const int64_t low = std::min(static_cast<int64_t>(inside), size - 1);
      taps.push_back({static_cast<int32_t>(low), 1 - (inside - low)});
      taps.push_back({static_cast<int32_t>(std::min(low + 1, size - 1)), inside - low});
    }
  }
};

}  // namespace nybble
