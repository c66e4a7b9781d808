// The sliding windows of convolutions and pools, over any number of axes.
#pragma once

#include "onnx/lower/lowering.h"

namespace nybble::onnx {

using Windows = std::vector<WindowAxis>;

// An attribute with as many values as `fallback`, none below `least`.
Shape per_axis(const Lowering& node, const char* name, Shape fallback, int64_t least);
Windows read_windows(const Lowering& node, const Shape& default_sizes);
// auto_pad overrides the pads, which some exporters write beside it.
Windows with_auto_pad(const Lowering& node, Windows windows);

// ---- Of convolutions.
Windows convolution_windows(const Lowering& node, Value x, Value weights);
int64_t groups_of(const Lowering& node);
// Input, weights and result are channels-last.
Value slide(Conv op, std::span<const WindowAxis> windows, Value x, Value weights,
            NodeId zero_points = kAbsent);
void output_with_bias(Lowering& node, Value y);

inline Value channels_last(Value x) { return x.move_axis(1, x.rank() - 1); }
inline Value channels_first(Value x) { return x.move_axis(x.rank() - 1, 1); }

// The operators have two spatial axes, so channels-last [B,W,C] gains a height of 1.
inline Window as_plane(std::span<const WindowAxis> windows) {
  return {windows.size() == 2 ? windows[0] : WindowAxis{}, windows.back()};
}
inline Value as_plane(Value x) { return x.rank() == 4 ? x : x.unsqueeze(1); }

}  // namespace nybble::onnx
