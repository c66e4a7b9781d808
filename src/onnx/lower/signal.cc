// Window functions, and Fourier transforms as products with a matrix that depends only on the length.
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

// Transforms [..., samples, 1 or 2] to [..., bins, 2], over a period of `length`.
Value fourier(Value x, const Dim& length, const Dim& bins, bool inverse) {
  Graph& graph = x.graph();
  const int rank = x.rank();
  const int64_t parts = fixed(graph, x.dims().back(), "the number of components");
  if (parts != 1 && parts != 2) fail(ErrorKind::InvalidModel, "the last axis has size {}, not 1 or 2", parts);
  const Dim samples = min(x.dims()[rank - 2], length);
  const Value period = size_scalar(graph, length);
  const Value steps = (iota(graph, samples).along_axis(0, 2) * iota(graph, bins)).apply(Remainder, period);
  const Value angle = steps.cast(DType::F64) * (inverse ? kTurn : -kTurn) / period.cast(DType::F64);
  const Value from_real = stack({angle.apply(Cos), angle.apply(Sin)}, 2);
  Value matrix = parts == 1
                     ? from_real
                     : stack({from_real, stack({angle.apply(Sin).apply(Neg), angle.apply(Cos)}, 2)}, 1);
  if (inverse) matrix = matrix / period.cast(DType::F64);
  Dims dims = x.dims();
  dims[rank - 2] = bins;
  dims[rank - 1] = 2;
  return matrix_product(x.slice(rank - 2, 0, samples).flatten(rank - 2),
                        matrix.cast(x.dtype()).reshape({samples * parts, bins * 2}))
      .reshape(dims);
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
  const Value y = fourier(x, length, node.flag("onesided") && !inverse ? half : length, inverse);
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
  const Dim frames = max(floor_div(signal.dims()[1] - length, node.size(1)) + 1, 0);
  Value x = signal.widened().gather(
      1, iota(graph, frames).along_axis(0, 2) * size_scalar(graph, node.size(1)) + iota(graph, length));
  if (node.has(2)) x = x * node.input(2).widened().along_axis(0, 2);
  node.output(fourier(x, length, node.flag("onesided", true) ? floor_div(length, 2) + 1 : length, false)
                  .cast(signal.dtype()));
}

}  // namespace

void add_signal_lowerings(Lowerings& table) {
  table["HannWindow"] = [](Lowering& node) { lower_window(node, {0.5, -0.5}); };
  table["HammingWindow"] = [](Lowering& node) { lower_window(node, {25.0 / 46, -21.0 / 46}); };
  table["BlackmanWindow"] = [](Lowering& node) { lower_window(node, {0.42, -0.5, 0.08}); };
  table["DFT"] = lower_dft;
  table["STFT"] = lower_stft;
}

}  // namespace nybble::onnx
