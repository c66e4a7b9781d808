// Outputs that are equal modulo the stride see the same taps. So each such phase is a plain convolution's
// own set of channels, and they interleave afterwards. No input meets a weight that the file lacks, not
// even a zero, which would carry a NaN beyond its field.
#include <algorithm>
#include <numeric>

#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kMaxPhases = 4096;

// Along one axis, tap j takes input i to output i * stride + j * dilation.
struct TransposedAxis {
  // Neighbouring phases that one convolution gives.
  struct Run {
    int64_t phase, count;
    int64_t first_tap, taps;  // Of the first phase.
    int64_t shift;            // The strides by which that tap moves an input.
  };

  explicit TransposedAxis(const WindowAxis& window)
      : stride(window.stride),
        period(stride / std::gcd(stride, window.dilation)),
        dilation(window.dilation * period / stride),
        growth((window.reach() - 1) / stride) {
    if (std::min(period, window.size) > kMaxPhases)
      fail(ErrorKind::Unsupported, "a stride and a kernel of over {} are not supported", kMaxPhases);
    for (int64_t tap = 0; tap < std::min(period, window.size); ++tap) {
      const int64_t offset = tap * window.dilation;
      const Run next{offset % stride, 1, tap, (window.size - tap + period - 1) / period, offset / stride};
      const bool joins = tap > 0 && window.dilation == 1 && next.taps == runs.back().taps;
      joins ? static_cast<void>(++runs.back().count) : runs.push_back(next);
    }
    std::ranges::sort(runs, {}, &Run::phase);
  }

  int64_t stride;
  int64_t period;    // From a tap to the next of its phase.
  int64_t dilation;  // Of each convolution.
  int64_t growth;    // Each phase has this many more outputs than there are inputs.
  std::vector<Run> runs;
};

// Weights are [groups, inputs, outputs, (taps, phases)...], and the result is
// [batch, positions..., groups, phases..., outputs].
Value convolve_phases(Value x, Value weights, const Windows& windows) {
  const int count = static_cast<int>(windows.size());
  const Dims& given = weights.dims();
  std::vector<int> order = {0};
  Dims channels = {given[0]};
  for (int i = 0; i < count; ++i) {
    order.push_back(4 + 2 * i);
    channels.push_back(given[4 + 2 * i]);
  }
  order.push_back(2);
  channels.push_back(given[2]);
  Dims dims = {product(channels)};
  for (int i = 0; i < count; ++i) {
    order.push_back(3 + 2 * i);
    dims.emplace_back(windows[i].size);
  }
  order.push_back(1);
  dims.push_back(given[1]);
  const Value y =
      slide(Conv{.groups = *given[0].known()}, windows, x, weights.transpose(order).reshape(dims));
  channels.insert(channels.begin(), y.dims().begin(), y.dims().end() - 1);
  return y.reshape(channels);
}

// As above, for all phases of the axes that `windows` does not cover yet.
Value all_phases(Value x, Value weights, const std::vector<TransposedAxis>& axes, const Windows& windows) {
  if (windows.size() == axes.size()) return convolve_phases(x, weights, windows);
  const int i = static_cast<int>(windows.size());
  const int phase_axis = static_cast<int>(axes.size()) + 2 + i;
  const TransposedAxis& axis = axes[i];
  std::vector<Value> pieces;
  for (size_t r = 0; r < axis.runs.size(); ++r) {
    const auto [phase, count, first_tap, taps, shift] = axis.runs[r];
    Windows longer = windows;
    longer.push_back({taps, 1, axis.dilation, (taps - 1) * axis.dilation + shift, axis.growth - shift});
    const Value y = all_phases(
        x, weights.slice(3 + 2 * i, taps - 1, taps, -1).slice(4 + 2 * i, first_tap, count), axes, longer);
    const int64_t next = r + 1 < axis.runs.size() ? axis.runs[r + 1].phase : axis.stride;
    pieces.push_back(y.pad(phase_axis, 0, next - phase - count, y.scalar(0)));  // Phases that no tap reaches.
  }
  return concat(pieces, phase_axis);
}

// Channels-last, and not yet cropped.
Value convolve_transposed(Value x, Value weights, const Windows& windows, int64_t groups) {
  const int count = static_cast<int>(windows.size());
  const std::vector<TransposedAxis> axes(windows.begin(), windows.end());
  Dims dims = {groups, floor_div(weights.dims()[0], groups), weights.dims()[1]};
  for (int i = 0; i < count; ++i) {
    const int64_t period = std::min(axes[i].period, windows[i].size);
    const int64_t taps = (windows[i].size + period - 1) / period;
    weights = weights.pad(2 + i, 0, taps * period - windows[i].size, weights.scalar(0));
    dims.insert(dims.end(), {taps, period});
  }
  const Value by_phase = all_phases(x, weights.reshape(dims), axes, {});

  Dims merged = {x.dims()[0]};
  std::vector<int> order = {0};
  for (int i = 0; i < count; ++i) {
    merged.push_back(by_phase.dims()[1 + i] * windows[i].stride);
    order.insert(order.end(), {1 + i, count + 2 + i});
  }
  merged.push_back(dims[2] * groups);
  order.insert(order.end(), {count + 1, 2 * count + 2});
  return by_phase.transpose(order).reshape(merged);
}

void lower_conv_transpose(Lowering& node) {
  const Value x = node.float_input(0).widened();
  const Value weights = node.float_input(1).cast(x.dtype());
  const Windows windows = convolution_windows(node, x, weights);
  const int count = static_cast<int>(windows.size());
  Value y = convolve_transposed(channels_last(x), weights, windows, groups_of(node));

  const Shape extra = per_axis(node, "output_padding", Shape(count, 0), 0);
  const Shape wanted = node.integers("output_shape");
  if (!wanted.empty() && std::ssize(wanted) < count)
    fail(ErrorKind::InvalidModel, "output_shape has too few sizes");
  for (int i = 0; i < count; ++i) {
    const WindowAxis& window = windows[i];
    const Dim whole = (x.dims()[2 + i] - 1) * window.stride + window.reach() + extra[i];
    Dim before = window.pad_before;
    Dim size = whole - window.pad_before - window.pad_after;
    if (!wanted.empty() || window.padding != Padding::Explicit) {
      size = wanted.empty() ? x.dims()[2 + i] * window.stride : wanted.end()[i - count];
      before = floor_div(max(whole - size, 0) + (window.padding == Padding::SameUpper ? 0 : 1), 2);
    }
    y = y.pad(1 + i, 0, max(before + size - y.dims()[1 + i], 0), y.scalar(0)).slice(1 + i, before, size);
  }
  output_with_bias(node, channels_first(y));
}

}  // namespace

void add_conv_transpose_lowerings(Lowerings& table) { table["ConvTranspose"] = lower_conv_transpose; }

}  // namespace nybble::onnx
