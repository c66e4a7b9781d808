#include "ir/infer.h"

#include "base/error.h"
#include "ir/limits.h"

namespace nybble {
namespace {

class Inference {
 public:
  Inference(Graph& graph, std::span<const NodeId> operands) : graph_(graph), operands_(operands) {}

  TensorType operator()(const Input& op) const { return op.type; }
  TensorType operator()(const Constant& op) const { return op.type; }
  TensorType operator()(const ShapeValue& op) const { return op.type; }
  TensorType operator()(const Iota& op) const { return {DType::I64, {op.count}}; }

  TensorType operator()(const Reshape& op) const {
    equal(product(type(0).dims), product(op.dims), "the element counts before and after reshaping");
    return {type(0).dtype, op.dims};
  }

  TensorType operator()(const Copy& op) const {
    TensorType result{type(0).dtype, {}};
    for (const Copy::Axis& axis : op.axes) result.dims.push_back(axis.size);
    return result;
  }

  TensorType operator()(const Concat& op) const {
    TensorType result = type(0);
    for (size_t i = 1; i < operands_.size(); ++i) {
      expect(i, result.dtype, result.rank());
      for (int axis = 0; axis < result.rank(); ++axis) {
        Dim& size = result.dims[axis];
        const Dim& other = type(i).dims[axis];
        size = axis == op.axis ? size + other : equal(size, other, "the sizes of axes that are not joined");
      }
    }
    return result;
  }

  TensorType operator()(const Gather& op) const {
    if (type(1).dtype != DType::I32) expect(1, DType::I64, type(1).rank());
    TensorType result = type(0);
    const auto position = result.dims.erase(result.dims.begin() + op.axis);
    result.dims.insert(position, type(1).dims.begin(), type(1).dims.end());
    return result;
  }

  TensorType operator()(const Append& op) const {
    expect(0, type(0).dtype, 4);
    const Dims& rows = type(0).dims;
    expect_counts(1);
    const bool converts = op.in_place && type(0).dtype == DType::F32;
    const DType dtype = converts ? type(2).dtype : type(0).dtype;
    const Dim width = converts && dtype == DType::I8 ? rows[3] + kRowScaleBytes : rows[3];
    if (has(2)) {
      expect(2, dtype, 4);
      same_dims(2, {rows[0], rows[1], type(2).dims[2], width});
    }
    return {dtype, {rows[0], rows[1], op.length, width}};
  }

  TensorType operator()(const Scatter&) const {
    expect(0, type(0).dtype, 2);
    expect(1, type(1).dtype == DType::I32 ? DType::I32 : DType::I64, 1);
    expect(2, type(0).dtype, 2);
    same_dims(2, {type(1).dims[0], type(0).dims[1]});
    return type(0);
  }

  TensorType operator()(const Scan&) const { return type(0); }
  TensorType operator()(const HostFunction& op) const { return op.type; }

  TensorType operator()(const Control& op) const { return {DType::I64, {op.length}}; }
  TensorType operator()(const ControlResult& op) const { return op.type; }

  TensorType operator()(const TopK& op) const {
    TensorType result{DType::I64, type(0).dims};
    graph_.require(Condition::Kind::AtMost, 0, op.count, "k");
    graph_.require(Condition::Kind::AtMost, op.count, result.dims.back(), "the size of the searched axis");
    result.dims.back() = op.count;
    return result;
  }

  TensorType operator()(const Elementwise& op) const {
    TensorType result{op.expression.back().dtype, type(0).dims};
    for (size_t i = 1; i < operands_.size(); ++i) {
      expect(i, type(i).dtype, result.rank());
      for (int axis = 0; axis < result.rank(); ++axis)
        result.dims[axis] = widest(result.dims[axis], type(i).dims[axis]);
    }
    return result;
  }

  TensorType operator()(const Reduce& op) const {
    TensorType result = type(0);
    const bool position = op.reduction == Reduction::ArgMax || op.reduction == Reduction::ArgMin;
    for (int axis = op.begin; axis < op.end; ++axis) {
      if (position)
        graph_.require(Condition::Kind::AtMost, 1, result.dims[axis], "the size of the searched axis");
      result.dims[axis] = 1;
    }
    if (position) result.dtype = DType::I64;
    return converted(std::move(result), op.conversions);
  }

  TensorType operator()(const Pool& op) const { return converted(slide(op.window), op.conversions); }

  TensorType operator()(const Interpolate& op) const {
    TensorType result = type(0);
    expect(1, DType::I32, 2);
    expect(2, result.dtype, 2);
    same_dims(2, type(1).dims);
    result.dims[op.axis] = type(1).dims[1];
    return result;
  }

  TensorType operator()(const PoolArgMax& op) const {
    expect(0, type(0).dtype, 3);
    return {DType::I32, slide(type(0), op.window).dims};
  }

  TensorType operator()(const RoiAlign& op) const {
    const TensorType& images = type(0);
    expect(0, images.dtype, 4);
    expect(1, images.dtype, 2);
    expect(2, DType::I32, 1);
    same_dims(1, {type(2).dims[0], 4});
    graph_.require(Condition::Kind::AtMost, images.dims[1] * images.dims[2], INT32_MAX,
                   "the limit on an image's pixels");
    return {images.dtype, {type(1).dims[0], images.dims[3], op.bins[0], op.bins[1]}};
  }

  TensorType operator()(const Fourier& op) const {
    expect(0, type(0).dtype, 3);
    expect(1, DType::I32, 1);
    expect(2, type(0).dtype, 1);
    graph_.require(Condition::Kind::AtMost, op.bins, type(2).dims[0], "the transform's length");
    graph_.require(Condition::Kind::AtMost, max(type(0).dims[1], type(2).dims[0]), 1 << 30,
                   "the limit on a signal's length");
    return {type(0).dtype, {type(0).dims[0], type(1).dims[0], op.bins, 2}};
  }

  TensorType operator()(const Conv& op) const {
    expect(0, type(0).dtype, 4);
    TensorType result = slide(channels_last_input(op), op.window);
    expect(kGemmWeights, weight_type(), 4);
    const Dims& weights = type(kGemmWeights).dims;
    equal(result.dims[3], weights[3] * op.groups, "the input's channels and those that the weights expect");
    equal(weights[0], floor_div(weights[0], op.groups) * op.groups,
          "the output channels and a multiple of the groups");
    for (int axis : {0, 1})
      equal(weights[axis + 1], op.window[axis].size, "the weights' size and the kernel's");
    result.dims[3] = weights[0];
    return finish_product(std::move(result), op.epilogue);
  }

  // Its links were nodes, and were checked as such.
  TensorType operator()(const ConvChain& op) const {
    TensorType result = channels_last_input(op.links[ConvChain::kExpand]);
    for (const Conv& link : op.links) result = slide(std::move(result), link.window);
    const int last = op.has(ConvChain::kProject) ? ConvChain::kProject : ConvChain::kExpand;
    result.dims[3] = type(ConvChain::slot(last, kGemmWeights)).dims[0];
    if (const auto& output = op.links.back().epilogue.output) result.dtype = output->dtype;
    return result;
  }

  TensorType operator()(const MatMul& op) const {
    TensorType result = type(0);
    const TensorType& weights = type(kGemmWeights);
    const int rank = result.rank();
    if (rank < 2) fail(ErrorKind::InvalidModel, "a matrix product needs an input of rank 2 or more");
    expect(kGemmWeights, weight_type(), weights.rank() == 2 ? 2 : rank);
    const Dim& rows = weights.dims[weights.rank() - 2];
    const Dim& columns = weights.dims.back();
    equal(result.dims.back(), op.transposed_weights ? columns : rows, "the inner sizes of the product");
    result.dims.back() = op.transposed_weights ? rows : columns;
    for (int axis = 0; axis < weights.rank() - 2; ++axis)
      result.dims[axis] = widest(result.dims[axis], weights.dims[axis]);
    return finish_product(std::move(result), op.epilogue);
  }

  TensorType operator()(const QuantizedMatMul& op) const {
    TensorType result = type(0);
    expect_floats(kGemmInput, DType::F32, result.rank());
    expect(kGemmWeights, DType::U8, 3);
    expect(kGemmGroupScales, DType::F32, 2);
    const Dims& weights = type(kGemmWeights).dims;
    equal(floor_div(result.dims.back() + op.group_size - 1, op.group_size), weights[1],
          "the groups in input and weights");
    equal(weights[2], op.group_size * op.bits / 8, "the bytes stored and needed for a group");
    same_dims(kGemmGroupScales, {weights[0], weights[1]});
    same_dims(kGemmZeroPoints, {weights[0], weights[1]});
    result.dims.back() = weights[0];
    return finish_product(std::move(result), op.epilogue);
  }

  TensorType operator()(const RoutedMatMul& op) const {
    expect(kRoutedInput, DType::F32, 2);
    expect_counts(kRoutedExperts);
    const Dim& depth = type(kRoutedInput).dims[1];
    const Dims& weights = type(kRoutedWeights).dims;
    if (op.bits == 0) {
      expect_floats(kRoutedWeights, DType::F32, 3);
      equal(depth, weights[2], "the inner sizes of the product");
    } else {
      expect(kRoutedWeights, DType::U8, 4);
      expect(kRoutedScales, DType::F32, 3);
      const Dims groups = {weights[0], weights[1], floor_div(depth + op.group_size - 1, op.group_size)};
      same_dims(kRoutedWeights, {groups[0], groups[1], groups[2], op.group_size * op.bits / 8});
      same_dims(kRoutedScales, groups);
      same_dims(kRoutedZeroPoints, groups);
    }
    return {DType::F32, {type(kRoutedInput).dims[0], weights[1]}};
  }

  TensorType operator()(const Recurrence& op) const {
    expect(kRecurrenceInput, DType::F32, 3);
    expect(kRecurrenceWeights, DType::F32, 2);
    const Dims& input = type(kRecurrenceInput).dims;
    const Dim& size = type(kRecurrenceWeights).dims[0];
    equal(input[2], size * op.gates(), "the sizes of the gates");
    same_dims(kRecurrenceWeights, {size, input[2]});
    same_dims(kRecurrenceBias, {input[2]});
    same_dims(kRecurrenceHidden, {input[1], size});
    same_dims(kRecurrenceCell, {input[1], size});
    same_dims(kRecurrenceLive, {input[0], input[1]});
    return {DType::F32, {input[0] + 2, input[1], size}};
  }

  TensorType operator()(const DynamicLevels&) const {
    expect(0, DType::F32, type(0).rank());
    return {DType::F32, {2}};
  }

  TensorType operator()(const Sample&) const {
    expect(0, DType::F32, 2);
    expect(1, DType::F32, 2);
    expect(2, DType::U32, 2);
    const Dim& rows = type(0).dims[0];
    same_dims(1, {rows, int64_t{kSampleFields}});
    same_dims(2, {rows, type(2).dims[1]});
    return {DType::I32, {rows}};
  }

  TensorType operator()(const Softmax&) const { return type(0); }

  TensorType operator()(const Norm&) const {
    for (size_t i : {1, 2}) {
      if (has(i)) expect(i, widened(type(0).dtype), 1);
      same_dims(i, {type(0).dims.back()});
    }
    return type(0);
  }

  TensorType operator()(const GroupNorm& op) const {
    const Dim channels = norm_channels(op);
    equal(channels, floor_div(channels, op.groups) * op.groups, "the channels and a multiple of the groups");
    return type(0);
  }

  TensorType operator()(const BatchNorm& op) const {
    norm_channels(op);
    if (op.mode == BatchNormMode::NewMean) return type(3);
    return op.mode == BatchNormMode::NewVariance ? type(4) : type(0);
  }

  TensorType operator()(const Attention&) const {
    const DType dtype = widened(type(kAttentionQ).dtype), cached = type(kAttentionK).dtype;
    expect_floats(kAttentionQ, dtype, 4);
    if (cached != DType::I8) expect_floats(kAttentionK, dtype, 4);
    expect(kAttentionV, cached, 4);
    const Dims& q = type(kAttentionQ).dims;
    const Dims& k = type(kAttentionK).dims;
    const Dims& v = type(kAttentionV).dims;
    same_dims(kAttentionK, {q[0], v[1], v[2], cached == DType::I8 ? q[3] + kRowScaleBytes : q[3]});
    equal(q[0], v[0], "the batch sizes of queries and values");
    equal(q[1], floor_div(q[1], k[1]) * k[1], "the query heads and a multiple of the key heads");
    const Dims scores = {q[0], q[1], q[2], k[2]};
    for (const size_t slot : {kAttentionBias, kAttentionMask}) {
      if (has(slot)) expect(slot, slot == kAttentionMask ? DType::Bool : dtype, 4);
      for (int axis = 0; has(slot) && axis < 4; ++axis) {
        if (type(slot).dims[axis] != 1)
          equal(type(slot).dims[axis], scores[axis], "the sizes of the mask and the scores");
      }
    }
    if (has(kAttentionSpans)) expect(kAttentionSpans, DType::I32, 2);
    same_dims(kAttentionSpans, {q[0], int64_t{kSpanFields}});
    if (has(kAttentionSinks)) expect(kAttentionSinks, dtype, 1);
    same_dims(kAttentionSinks, {q[1]});
    return {type(kAttentionQ).dtype, {q[0], q[2], q[1], values_in_row(cached, v[3])}};
  }

  TensorType operator()(const LinearAttention& op) const {
    for (size_t slot = 0; slot < kLinearOperandCount; ++slot) {
      if (has(slot)) expect(slot, DType::F32, slot == kLinearRate ? 3 : 4);
    }
    const Dims& q = type(kLinearQ).dims;
    const Dims& v = type(kLinearV).dims;
    const Dim& key_heads = type(kLinearK).dims[2];
    const Dim outputs = max(q[2], v[2]);
    for (const Dim& size : {q[2], q[3], key_heads, v[2], v[3]})
      graph_.require(Condition::Kind::AtMost, 1, size, "the number or the size of the heads");
    equal(v[2], floor_div(v[2], key_heads) * key_heads, "the value heads and a multiple of the key heads");
    for (const Dim& heads : {q[2], v[2]})
      equal(outputs, floor_div(outputs, heads) * heads,
            "the output heads and a multiple of those they share");
    same_dims(kLinearQ, {v[0], v[1], q[2], q[3]});
    same_dims(kLinearK, {v[0], v[1], key_heads, q[3]});
    same_dims(kLinearState, {v[0], v[2], q[3], v[3]});
    if (has(kLinearDecay))
      same_dims(kLinearDecay, {v[0], v[1], v[2], type(kLinearDecay).dims[3] == 1 ? 1 : q[3]});
    same_dims(kLinearRate, {v[0], v[1], v[2]});
    const Dim snapshots = op.snapshots == LinearAttention::kEveryToken ? max(v[1], 1) : op.snapshots;
    return {DType::F32, {v[0] * (snapshots * v[2] * q[3] + v[1] * outputs) * v[3]}};
  }

  TensorType operator()(const DequantizeLinear&) const {
    expect_levels(0);
    return {DType::F32, type(0).dims};
  }
  TensorType operator()(const QuantizeLinear&) const {
    expect(0, DType::F32, type(0).rank());
    expect_levels(2);
    return {type(2).dtype, type(0).dims};
  }

 private:
  bool has(size_t slot) const { return slot < operands_.size() && operands_[slot] != kAbsent; }
  const TensorType& type(size_t slot) const { return graph_[operands_[slot]].type; }

  void expect(size_t slot, DType dtype, int rank) const {
    if (type(slot).dtype == dtype && type(slot).rank() == rank) return;
    fail(ErrorKind::InvalidModel, "an operand is {}, but must be {} of rank {}", to_string(type(slot)),
         name_of(dtype), rank);
  }

  // They may be stored narrower than `dtype`.
  void expect_floats(size_t slot, DType dtype, int rank) const {
    expect(slot, widened(type(slot).dtype) == dtype ? type(slot).dtype : dtype, rank);
  }

  void expect_levels(size_t slot) const {
    if (is_float(type(slot).dtype))
      fail(ErrorKind::InvalidModel, "an operand is {}, but must hold integers", to_string(type(slot)));
  }

  Dim equal(const Dim& a, const Dim& b, const char* subject) const {
    graph_.require(Condition::Kind::Equal, a, b, subject);
    return b.known() ? b : a;
  }

  Dim widest(const Dim& a, const Dim& b) const {
    if (a == 1 || b == 1) return a == 1 ? b : a;
    return equal(a, b, "sizes that broadcast together");
  }

  void same_dims(size_t slot, const Dims& dims) const {
    if (!has(slot)) return;
    expect(slot, type(slot).dtype, static_cast<int>(dims.size()));
    for (size_t axis = 0; axis < dims.size(); ++axis)
      equal(type(slot).dims[axis], dims[axis], "the sizes of two operands");
  }

  // One for each sequence of the first operand.
  void expect_counts(size_t slot) const {
    expect(slot, DType::I32, 1);
    same_dims(slot, {type(0).dims[0]});
  }

  Dim norm_channels(const ChannelNorm& op) const {
    const Dim& channels = op.channels_last ? type(0).dims.back() : type(0).dims[1];
    for (size_t i = 1; i < operands_.size(); ++i) {
      if (has(i)) expect(i, type(0).dtype == DType::F64 ? DType::F64 : DType::F32, 1);
      same_dims(i, {channels});
    }
    return channels;
  }

  static TensorType converted(TensorType result, const Conversions& conversions) {
    if (conversions.input) result.dtype = conversions.output ? conversions.output->dtype : DType::F32;
    return result;
  }

  TensorType channels_last_input(const Conv& op) const {
    return {type(kGemmInput).dtype, op.channels_last(type(kGemmInput).dims)};
  }

  TensorType slide(const Window& window) const {
    expect(0, type(0).dtype, 4);
    return slide(type(0), window);
  }

  TensorType slide(TensorType result, const Window& window) const {
    for (int axis : {0, 1}) {
      Dim& size = result.dims[axis + 1];
      size = window[axis].output_size(size);
      graph_.require(Condition::Kind::AtMost, 1, size, "the number of windows that fit in the input");
    }
    return result;
  }

  // As given, if that goes with the input's.
  DType weight_type() const {
    const DType input = type(kGemmInput).dtype, weights = type(kGemmWeights).dtype;
    if (is_8bit(input)) return is_8bit(weights) ? weights : input;
    return widened(input) == DType::F32 && (is_8bit(weights) || widened(weights) == DType::F32) ? weights
                                                                                                : input;
  }

  TensorType finish_product(TensorType result, const Epilogue& epilogue) const {
    for (const size_t slot : {kGemmScale, kGemmBias}) {
      if (has(slot)) expect(slot, DType::F32, 1);
    }
    same_dims(kGemmScale, {result.dims.back()});
    same_dims(kGemmBias, {result.dims.back()});
    same_dims(kGemmResidual, result.dims);
    if (!is_8bit(result.dtype)) return result;
    result.dtype = has(kGemmScale) ? DType::F32 : DType::I32;
    if (epilogue.output) result.dtype = epilogue.output->dtype;
    return result;
  }

  Graph& graph_;
  std::span<const NodeId> operands_;
};

}  // namespace

TensorType infer_type(Graph& graph, const Op& op, std::span<const NodeId> operands) {
  TensorType type = std::visit(Inference(graph, operands), op);
  if (const FloatTypes* floats = floats_of(op)) type.dtype = floats->result.value_or(type.dtype);
  check_rank(type.rank());
  Shape least;
  for (const Dim& dim : type.dims) least.push_back(dim.known().value_or(1));
  element_count(least);  // Throws if negative or too large.
  return type;
}

}  // namespace nybble
