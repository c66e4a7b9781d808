// Window functions, Fourier transforms and mel filters.
#include <numbers>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

void lower_window(Lowering& node, std::initializer_list<double> coefficients) {
  const Dim size = max(node.size(0), 0);
  const Value period =
      size_scalar(node.graph(), node.flag("periodic", true) ? size : size - 1).cast(DType::F64);
  const Value angle = iota(node.graph(), size).cast(DType::F64) * kTurn / period;
  Value sum = angle.scalar(0);
  for (int harmonic = 0; double coefficient : coefficients)
    sum = sum + (angle * harmonic++).apply(Cos) * coefficient;
  node.output(sum.cast(dtype_of(node.integer("output_datatype", 1))));
}

void lower_hamming_window(Lowering& node) {
  if (node.opset() < 29) return lower_window(node, {25.0 / 46, -21.0 / 46});
  lower_window(node, {node.real("alpha", 0.54F), -node.real("beta", 0.46F)});
}

// [B, samples, 1 or 2] to [B, frames, bins, 2].
Value fourier(Value signal, Value starts, Value window, const Dim& bins, bool inverse = false) {
  Graph& graph = signal.graph();
  const int64_t parts = fixed(graph, signal.dims().back(), "the number of components");
  if (parts != 1 && parts != 2) fail(ErrorKind::InvalidModel, "the last axis has size {}, not 1 or 2", parts);
  return {graph, graph.add(Fourier{bins, inverse}, {signal.id(), starts.cast(DType::I32).id(), window.id()})};
}

void lower_dft(Lowering& node) {
  const Value given = node.float_input(0, 2).widened();
  const int last = given.rank() - 1;
  const int axis =
      checked_axis(node.has(2) ? node.constant_integer(2) : node.integer("axis", node.opset() < 20 ? 1 : -2),
                   given.rank());
  if (axis == last)
    fail(ErrorKind::InvalidModel, "the last axis holds the components, and cannot be transformed");
  Value x = given.move_axis(axis, last - 1);
  const bool inverse = node.flag("inverse");
  const bool to_real = inverse && node.flag("onesided");
  const Dim& samples = x.dims()[last - 1];
  const Dim length = max(node.has(1) ? node.size(1) : to_real ? samples * 2 - 2 : samples, 0);
  const Dim half = floor_div(length, 2) + 1;
  if (to_real) {
    // Each bin but the first and the middle one stands for its mirror image too.
    x = x.slice(last - 1, 0, min(samples, half));
    const Value is_alone = (iota(node.graph(), min(samples, half)) * 2)
                               .apply(Remainder, size_scalar(node.graph(), length))
                               .apply(Equal, 0);
    x = x * select(is_alone, x.scalar(1), x.scalar(2)).along_axis(0, 2);
  }
  const Value factor =
      inverse ? x.scalar(1) / size_scalar(node.graph(), length).cast(x.dtype()) : x.scalar(1);
  const Dim bins = node.flag("onesided") && !inverse ? half : length;
  Dims dims = x.dims();
  x = x.reshape({x.flatten(last - 1).dims()[0], dims[last - 1], dims[last]});
  dims[last - 1] = bins;
  dims[last] = 2;
  const Value y = fourier(x, iota(node.graph(), 1), factor.expand({length}), bins, inverse).reshape(dims);
  node.output((to_real ? y.slice(last, 0, 1) : y).move_axis(last - 1, axis).cast(node.input(0).dtype()));
}

void lower_stft(Lowering& node) {
  Graph& graph = node.graph();
  const Value signal =
      node.float_input(0).rank() == 2 ? node.input(0).unsqueeze(2) : node.input_of_rank(0, 3);
  const Dim length = max(node.has(3)   ? node.size(3)
                         : node.has(2) ? node.input_of_rank(2, 1).dims()[0]
                                       : signal.dims()[1],
                         0);
  const Dim hop = node.size(1);
  graph.require(Condition::Kind::AtMost, 1, hop, "frame_step");
  const Dim frames = max(floor_div(signal.dims()[1] - length, hop) + 1, 0);
  const Value x = signal.widened();
  const Value window =
      node.has(2) ? node.input(2).cast(x.dtype()).reshape({length}) : x.scalar(1).expand({length});
  const Dim bins = node.flag("onesided", true) ? floor_div(length, 2) + 1 : length;
  node.output(fourier(x, iota(graph, frames) * size_scalar(graph, hop), window, bins).cast(signal.dtype()));
}

// Triangles whose corners are whole bins, evenly spaced on the mel scale.
void lower_mel_weight_matrix(Lowering& node) {
  Graph& graph = node.graph();
  auto real = [&](size_t i) { return node.preferably_constant(i).reshape({}).cast(DType::F64); };
  const Dim filters = max(node.size(0), 0);
  const Value low = log1p(real(3) / 700), high = log1p(real(4) / 700);
  const Value mels = iota(graph, filters + 2).cast(DType::F64) * ((high - low) / (real(0) + 2)) + low;
  const Value corners = ((real(1) + 1) * expm1(mels) * 700 / real(2)).apply(Floor);
  const Value left = corners.slice(0, 0, filters), peak = corners.slice(0, 1, filters),
              right = corners.slice(0, 2, filters);
  const Value bin = iota(graph, max(floor_div(node.size(1), 2) + 1, 0)).cast(DType::F64).along_axis(0, 2);
  const Value slope = select(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  node.output(select(bin.apply(Equal, peak), bin.scalar(1), slope.apply(Max, 0))
                  .cast(dtype_of(node.integer("output_datatype", 1))));
}

}  // namespace

void add_signal_lowerings(Lowerings& table) {
  table["HannWindow"] = [](Lowering& node) { lower_window(node, {0.5, -0.5}); };
  table["HammingWindow"] = lower_hamming_window;
  table["BlackmanWindow"] = [](Lowering& node) { lower_window(node, {0.42, -0.5, 0.08}); };
  table["MelWeightMatrix"] = lower_mel_weight_matrix;
  table["DFT"] = lower_dft;
  table["STFT"] = lower_stft;
}

}  // namespace nybble::onnx
