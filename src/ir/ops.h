// The operators that backends implement. Each has one output, which is dense and row-major. Nodes
// whose operator has == may be merged with their twins.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/digest.h"
#include "base/tensor.h"
#include "ir/attention_ops.h"
#include "ir/dim.h"
#include "ir/expression.h"
#include "ir/gemm_ops.h"
#include "ir/recurrence.h"
#include "ir/sampling_ops.h"

namespace nybble {

struct TensorType {
  DType dtype = DType::F32;
  Dims dims;

  int rank() const { return static_cast<int>(dims.size()); }
  bool operator==(const TensorType&) const = default;
};

// ---- Sources. They have no operands and never reach a backend.

struct Input {
  static constexpr std::string_view kName = "Input";
  std::string name;
  TensorType type;
};

// Loaded when asked for, so that only one large weight at a time is in memory unpacked.
struct Constant {
  static constexpr std::string_view kName = "Constant";
  TensorType type;
  std::function<Tensor()> load;
  std::function<Key()> key;  // If there is a cheaper way to name the value than to hash it.
};

// Sizes used as data.
struct ShapeValue {
  static constexpr std::string_view kName = "ShapeValue";
  TensorType type;
  Dims values;

  bool operator==(const ShapeValue&) const = default;
};

// The int64 vector 0, 1, ..., count - 1.
struct Iota {
  static constexpr std::string_view kName = "Iota";
  Dim count;

  bool operator==(const Iota&) const = default;
};

// ---- Data movement, on any type.

// Free: a backend that accepts it is given no step for it, or a Copy.
struct Reshape {
  static constexpr std::string_view kName = "Reshape";
  Dims dims;
  bool each_run = false;  // What is computed from it belongs to the run, even if it follows from sizes alone.

  bool operator==(const Reshape&) const = default;
};

// Transpose, slice and broadcast. The runtime applies these attributes to the operand's strides, so
// a backend copies a strided operand to a dense output of the same shape.
struct Copy {
  static constexpr std::string_view kName = "Copy";
  struct Axis {
    int source;  // Each of the operand's axes appears once.
    Dim size;
    Dim start = 0;
    Dim step = 1;  // 0 broadcasts.

    bool operator==(const Axis&) const = default;
  };
  std::vector<Axis> axes;

  bool operator==(const Copy&) const = default;
};

struct Concat {
  static constexpr std::string_view kName = "Concat";
  int axis = 0;

  bool operator==(const Concat&) const = default;
};

// Data and int32 or int64 indices, whose axes replace `axis`. A negative index counts from the end;
// one out of range makes the run fail with ErrorKind::InvalidArgument.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  int axis = 0;
  const char* complaint = nullptr;  // If set, it is the message of that failure.

  bool operator==(const Gather&) const = default;
};

// Extends a key/value cache. Operands: new rows [B,G,S,D], int32 `kept` [B], and old rows [B,G,P,D].
// Sequence b of the output [B,G,length,D] holds kept[b] old rows, the new ones, and then zeros. With
// `in_place` the old rows are an input of `length` rows, which is also the output: only the new rows
// are written. Rows that do not fit are dropped, old ones that are missing are zeros, and a
// negative count is 0. In place, float32 rows are converted to the cache's type, as Attention reads it.
struct Append {
  static constexpr std::string_view kName = "Append";
  Dim length;
  bool in_place = false;
};

enum class Combining { Replace, Add, Mul, Max, Min };

// Data [R,C], int32 or int64 rows [N], updates [N,C]. The output is the data with each update
// combined into its row, in order. Rows are counted and checked as Gather's indices are.
struct Scatter {
  static constexpr std::string_view kName = "Scatter";
  Combining combining = Combining::Replace;

  bool operator==(const Scatter&) const = default;
};

// ---- Arithmetic.

// The operands have the output's rank, and each axis is 1 or the output's size.
struct Elementwise {
  static constexpr std::string_view kName = "Elementwise";
  Expression expression;

  bool operator==(const Elementwise&) const = default;
};

// Max and Min keep a NaN. ArgMax and ArgMin give the first position as int64, with NaN winning.
enum class Reduction { Sum, Mean, Product, Max, Min, ArgMax, ArgMin };

// Lets a float32 reduction or pool read 8-bit values, and then also write them. It gives what it would
// between a Dequantize and a Quantize.
struct Conversions {
  std::optional<Quantization> input, output;

  bool operator==(const Conversions&) const = default;
};

// Over the axes [begin, end), which stay with size 1.
struct Reduce {
  static constexpr std::string_view kName = "Reduce";
  Reduction reduction = Reduction::Sum;
  int begin = 0;
  int end = 0;
  Conversions conversions;  // Only of Sum, Mean, Max and Min.
  FloatTypes floats;

  bool operator==(const Reduce&) const = default;
};

enum class Scanning { Sum, Product, LogSumExp };  // The last only of floats.

// The running total along `axis`, each element included in its own.
struct Scan {
  static constexpr std::string_view kName = "Scan";
  Scanning scanning = Scanning::Sum;
  int axis = 0;

  bool operator==(const Scan&) const = default;
};

// The int64 positions of the `count` largest or smallest values along the last axis, best first.
// Equal values keep their order, and NaN is the largest.
struct TopK {
  static constexpr std::string_view kName = "TopK";
  Dim count;
  bool largest = true;

  bool operator==(const TopK&) const = default;
};

class Graph;

// An operator too rare or too irregular for kernels of its own, such as NonZero. It can run only
// where tensors are in host memory.
struct HostFunction {
  static constexpr std::string_view kName = "HostFunction";
  TensorType type;
  std::function<void(std::span<const Tensor> operands, Tensor& output)> compute;
  bool is_random = false;  // Then it is never folded.
  // Tells the function from all others, so that a constant result need not be hashed.
  std::optional<Key> key;
  // If set, it adds other operators that give the same from the first operand, for a device to run.
  std::function<int32_t(Graph& graph, int32_t operand)> spell_out;
};

struct Routine;  // ir/routine.h

// Runs graphs of its own, as a branch or a loop; the runtime does that, not a backend. Its own value
// is an int64 vector of `length`: the sizes of its results, end to end.
struct Control {
  static constexpr std::string_view kName = "Control";
  std::shared_ptr<const Routine> routine;
  int64_t length = 0;
};

// One result of its operand, a Control.
struct ControlResult {
  static constexpr std::string_view kName = "ControlResult";
  TensorType type;
  int index = 0;
};

// Average divides by the taps inside the input, AverageWithPads by those inside the padded input.
enum class Pooling { Max, Average, AverageWithPads };

// Channels-last, [B,H,W,C]. Max also takes 8-bit types, and ignores the padding.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  Pooling pooling = Pooling::Max;
  Window window;
  Conversions conversions;  // Only of an average.
  FloatTypes floats;
};

// ---- Composites. A backend may refuse one, and is then offered its decomposition.

// Operands: x, int32 positions [T,N] along `axis`, and weights [T,N] of x's type, with T known and
// above 0. Slice n of the output is the weighted sum of the slices at positions[:,n]. None is negative,
// and one past the end fails as Gather's does.
struct Interpolate {
  static constexpr std::string_view kName = "Interpolate";
  int axis = 0;

  bool operator==(const Interpolate&) const = default;
};

// Along the last axis.
struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  bool logarithm = false;

  bool operator==(const Softmax&) const = default;
};

enum class Normalization { Layer, Rms };

// Along the last axis, of size C. Operands: x, then scale [C] and bias [C], each optional.
struct Norm {
  static constexpr std::string_view kName = "Norm";
  Normalization normalization = Normalization::Layer;
  float epsilon = 1e-5F;
  FloatTypes floats;

  bool operator==(const Norm&) const = default;
};

// Both take x as [B,C,...], or as [B,...,C] with `channels_last`, and give its type. Their other
// operands are [C], in float32, or in float64 if x is. The activation is None, Silu, or Clamp, which
// here means Relu.
struct ChannelNorm {
  bool channels_last = false;
  float epsilon = 1e-5F;
  Activation activation = Activation::None;
};

// Over each sample's groups of channels. Operands: x, then scale and bias, each optional.
struct GroupNorm : ChannelNorm {
  static constexpr std::string_view kName = "GroupNorm";
  int64_t groups = 1;
};

// Inference normalises by the running statistics, and Training by the batch's. The other two give
// [C]: momentum * running + (1 - momentum) * the batch's mean or biased variance.
enum class BatchNormMode { Inference, Training, NewMean, NewVariance };

// Operands: x, scale, bias, running mean, running variance. Those that the mode does not use are absent.
struct BatchNorm : ChannelNorm {
  static constexpr std::string_view kName = "BatchNorm";
  BatchNormMode mode = BatchNormMode::Inference;
  float momentum = 0.9F;
};

// ONNX's two conversions, which the passes match or decompose. Operands: x, a
// float32 scale and a zero point of the stored type. The last two are scalars, or vectors along
// `axis`, or have x's rank with blocks of `block_size` along `axis`.
struct QuantizationLayout {
  int axis = 0;
  int64_t block_size = 0;
};
struct DequantizeLinear : QuantizationLayout {
  static constexpr std::string_view kName = "DequantizeLinear";
};
struct QuantizeLinear : QuantizationLayout {
  static constexpr std::string_view kName = "QuantizeLinear";
};

using Op = std::variant<Input, Constant, ShapeValue, Iota, Reshape, Copy, Concat, Gather, Elementwise, Reduce,
                        Pool, Conv, MatMul, QuantizedMatMul, Softmax, Norm, Attention, DequantizeLinear,
                        QuantizeLinear, Scatter, Scan, TopK, HostFunction, Append, GroupNorm, BatchNorm,
                        Control, ControlResult, Interpolate, LinearAttention, PoolArgMax, RoiAlign, Fourier,
                        RoutedMatMul, DynamicLevels, Sample, Recurrence, ConvChain>;

std::string_view name_of(const Op& op);

// Null unless `op` is a Conv, a MatMul or a QuantizedMatMul.
const Epilogue* epilogue_of(const Op& op);
Epilogue* epilogue_of(Op& op);

// Null unless `op` is a Conv or a ConvChain.
const Conv* first_conv_of(const Op& op);
Conv* first_conv_of(Op& op);

// Null unless `op` has them.
const FloatTypes* floats_of(const Op& op);
FloatTypes* floats_of(Op& op);

// Null unless `op` is a Reduce or a Pool that may have them.
const Conversions* conversions_of(const Op& op);
Conversions* conversions_of(Op& op);

}  // namespace nybble
