#include "ir/channel_norm.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

// Normalises over the axes from `axis` on. The passes fold a following scale and bias in.
Value normalize(const Lowering& node, Value x, int axis, Normalization normalization,
                float default_epsilon = 1e-5F) {
  const Value rows = axis == x.rank() - 1 ? x : x.flatten(axis);
  const Norm op{normalization, node.real("epsilon", default_epsilon)};
  return Value(x.graph(), x.graph().add(op, {rows.id(), kAbsent, kAbsent})).reshape(x.dims());
}

// Input `i` in the type that `x` is computed in.
Value parameter(const Lowering& node, size_t i, Value x) { return node.input(i).cast(x.dtype()); }

// Outputs 1 and 2 of the layer norms: the mean and the inverse deviation. RMS norms have no mean.
void output_statistics(Lowering& node, Value x, int axis, Normalization normalization, float default_epsilon,
                       size_t deviation_slot) {
  const std::vector<int> axes = axes_between(axis, x.rank());
  const DType dtype = dtype_of(node.integer("stash_type", 1));  // The sums are never narrower than float32.
  if (normalization == Normalization::Layer && (node.wants(1) || node.wants(2))) {
    const Value mean = x.reduce(Reduction::Mean, axes);
    node.output(1, mean.cast(dtype));
    x = x - mean;
  }
  if (!node.wants(deviation_slot)) return;
  const Value variance = (x * x).reduce(Reduction::Mean, axes) + node.real("epsilon", default_epsilon);
  node.output(deviation_slot, (x.scalar(1) / variance.apply(Sqrt)).cast(dtype));
}

void lower_layer_norm(Lowering& node, Normalization normalization) {
  const Value x = node.float_input(0).widened();
  const int axis = checked_axis(node.integer("axis", -1), x.rank());
  Value y = normalize(node, x, axis, normalization) * parameter(node, 1, x);
  const bool is_layer = normalization == Normalization::Layer;
  if (is_layer && node.has(2)) y = y + parameter(node, 2, x);
  // Before opset 17 the operator is ONNX Runtime's, whose result has the scale's type.
  node.output(y.cast(node.input(is_layer && node.opset() >= 17 ? 0 : 1).dtype()));
  output_statistics(node, x, axis, normalization, 1e-5F, is_layer ? 2 : 1);
}

void lower_skip_norm(Lowering& node, Normalization normalization) {
  constexpr float kEpsilon = 1e-12F;
  const bool has_shift = normalization == Normalization::Layer;
  const size_t bias_slot = has_shift ? 4 : 3;
  const DType dtype = node.input(0).dtype();
  Value x = node.float_input(0, 1).widened();
  if (node.has(bias_slot)) x = x + parameter(node, bias_slot, x);
  x = x + parameter(node, 1, x);
  Value y = normalize(node, x, x.rank() - 1, normalization, kEpsilon) * parameter(node, 2, x);
  if (has_shift && node.has(3)) y = y + parameter(node, 3, x);
  node.output(y.cast(dtype));
  output_statistics(node, x, x.rank() - 1, normalization, kEpsilon, 2);
  node.output(3, x.cast(dtype));
}

// Input `i` as an operand of a GroupNorm or a BatchNorm of `x`.
NodeId channel_vector(const Lowering& node, size_t i, Value x) {
  return node.input(i).cast(parameter_dtype(x.dtype())).along_axis(0, 1).id();
}

Value channel_norm_input(const Lowering& node, int least_rank) {
  const Value x = node.float_input(0, least_rank);
  return is_storage_only(x.dtype()) ? x.cast(DType::F32) : x;
}

ChannelNorm channel_norm_attributes(const Lowering& node) { return {.epsilon = node.real("epsilon", 1e-5F)}; }

void lower_batch_norm(Lowering& node) {
  const Value given = channel_norm_input(node, 1);
  // Without `spatial`, each position may have parameters of its own.
  const bool by_position =
      !node.flag("spatial", true) && given.rank() > 2 && product(node.input(1).dims()) != given.dims()[1];
  const Value x = given.rank() == 1 || by_position ? given.flatten(1) : given;
  // `slots` are the inputs that the mode reads.
  const auto add = [&](BatchNormMode mode, std::initializer_list<size_t> slots) {
    std::vector<NodeId> operands = {x.id(), kAbsent, kAbsent, kAbsent, kAbsent};
    for (size_t slot : slots) operands[slot] = channel_vector(node, slot, x);
    const BatchNorm op{channel_norm_attributes(node), mode, node.real("momentum", 0.9F)};
    return Value(x.graph(), x.graph().add(op, operands));
  };
  const DType dtype = node.input(0).dtype();
  const bool trains = node.flag("training_mode");
  const Value y = trains ? add(BatchNormMode::Training, {1, 2}) : add(BatchNormMode::Inference, {1, 2, 3, 4});
  node.output(y.reshape(given.dims()).cast(dtype));
  if (!trains) return;
  node.output(1, add(BatchNormMode::NewMean, {3}).cast(node.input(3).dtype()));
  node.output(2, add(BatchNormMode::NewVariance, {4}).cast(node.input(4).dtype()));
}

void output_group_norm(Lowering& node, Value x, const GroupNorm& op, bool parameters_by_group = false) {
  if (op.groups < 1)
    fail(ErrorKind::InvalidModel, "the number of groups is {}, but must be positive", op.groups);
  Graph& graph = x.graph();
  std::vector<NodeId> operands = {x.id(), channel_vector(node, 1, x), channel_vector(node, 2, x)};
  for (size_t slot = 1; parameters_by_group && slot < operands.size(); ++slot) {
    graph.require(Condition::Kind::Equal, graph.dims(operands[slot])[0], op.groups,
                  "the sizes of a parameter and of the groups");
    operands[slot] = repeat_for_channels(graph, reshape(graph, operands[slot], {op.groups}), x.dims()[1]);
  }
  node.output(Value(graph, graph.add(op, operands)).cast(node.input(0).dtype()));
}

void lower_instance_norm(Lowering& node) {
  const Value x = channel_norm_input(node, 3);
  const Dim channels = x.dims()[1].known() ? x.dims()[1] : product(node.input(1).dims());
  const int64_t groups = std::max<int64_t>(fixed(x.graph(), channels, "the number of channels"), 1);
  output_group_norm(node, x, {channel_norm_attributes(node), groups});
}

void lower_group_norm(Lowering& node) {
  node.ignore({"stash_type"});  // Sums are never narrower than float32.
  // Before opset 21, scale and bias have one value a group.
  output_group_norm(node, channel_norm_input(node, 2),
                    {channel_norm_attributes(node), node.integer("num_groups")}, node.opset() < 21);
}

void lower_contrib_group_norm(Lowering& node) {
  GroupNorm op{channel_norm_attributes(node), node.integer("groups")};
  op.channels_last = node.flag("channels_last", true);
  op.activation = node.flag("activation") ? Activation::Silu : Activation::None;
  output_group_norm(node, channel_norm_input(node, 2), op);
}

void lower_embed_layer_norm(Lowering& node) {
  node.ignore({"mask_index_type"});  // It only tells shape inference whether there is an output 1.
  const Value ids = node.input_of_rank(0, 2);
  Value x = node.float_input(2, 2).gather(0, ids).widened();
  x = x +
      node.input(3, 2).gather(0, node.has(8) ? node.input(8) : iota(node.graph(), ids.dims()[1])).widened();
  if (node.has(1)) x = x + node.input(4, 2).gather(0, node.input(1)).widened();
  const DType dtype = node.input(2).dtype();
  node.output((normalize(node, x, x.rank() - 1, Normalization::Layer, 1e-12F) * parameter(node, 5, x) +
               parameter(node, 6, x))
                  .cast(dtype));
  node.output(1, node.has(7) ? node.input_of_rank(7, 2).reduce(Reduction::Sum, {1}).pick(1, 0)
                             : zeros(node.graph(), DType::I32, {ids.dims()[0]}));
  node.output(2, x.cast(dtype));
}

void lower_mean_variance_norm(Lowering& node) {
  const Value x = node.float_input(0).widened();
  const bool is_old = node.opset() < 9;
  const Shape usual = is_old && node.flag("across_channels") ? Shape() : Shape{0, 2, 3};
  std::vector<int> axes =
      checked_axes(node.attribute("axes") != nullptr ? node.integers("axes") : usual, x.rank());
  if (axes.empty()) axes = axes_between(0, x.rank());
  Value y = x - x.reduce(Reduction::Mean, axes);
  if (!is_old || node.flag("normalize_variance", true))
    y = y / ((y * y).reduce(Reduction::Mean, axes).apply(Sqrt) + node.real("epsilon", 1e-9F));
  node.output(y.cast(node.input(0).dtype()));
}

void lower_local_response_norm(Lowering& node) {
  const Value x = node.float_input(0, 2).widened();
  const int64_t size = node.integer("size");
  if (size < 1 || size > 1024) fail(ErrorKind::Unsupported, "size is {}, but must be from 1 to 1024", size);
  const Value squares = (x * x).pad(1, (size - 1) / 2, size / 2, x.scalar(0));
  Value sum = squares.slice(1, 0, x.dims()[1]);
  for (int64_t i = 1; i < size; ++i) sum = sum + squares.slice(1, i, x.dims()[1]);
  const Value divisor = (sum * (double{node.real("alpha", 1e-4F)} / size) + node.real("bias", 1))
                            .apply(Pow, node.real("beta", 0.75F));
  node.output((x / divisor).cast(node.input(0).dtype()));
}

void lower_lp_norm(Lowering& node) {
  const Value x = node.float_input(0).widened();
  const std::vector<int> axes = {checked_axis(node.integer("axis", -1), x.rank())};
  const int64_t order = node.integer("p", 2);
  if (order != 1 && order != 2) fail(ErrorKind::InvalidModel, "p is {}, but must be 1 or 2", order);
  const Value length = order == 1 ? x.apply(Abs).reduce(Reduction::Sum, axes)
                                  : (x * x).reduce(Reduction::Sum, axes).apply(Sqrt);
  node.output(select(length.apply(Equal, 0), x, x / length).cast(node.input(0).dtype()));
}

}  // namespace

void add_norm_lowerings(Lowerings& table) {
  table["LayerNormalization"] = [](Lowering& node) { lower_layer_norm(node, Normalization::Layer); };
  table["RMSNormalization"] = [](Lowering& node) { lower_layer_norm(node, Normalization::Rms); };
  table["SimplifiedLayerNormalization"] = table["RMSNormalization"];
  table["com.microsoft.SkipLayerNormalization"] = [](Lowering& node) {
    lower_skip_norm(node, Normalization::Layer);
  };
  table["com.microsoft.SkipSimplifiedLayerNormalization"] = [](Lowering& node) {
    lower_skip_norm(node, Normalization::Rms);
  };
  table["BatchNormalization"] = lower_batch_norm;
  table["InstanceNormalization"] = lower_instance_norm;
  table["GroupNormalization"] = lower_group_norm;
  table["com.microsoft.GroupNorm"] = lower_contrib_group_norm;
  table["com.microsoft.EmbedLayerNormalization"] = lower_embed_layer_norm;
  table["MeanVarianceNormalization"] = lower_mean_variance_norm;
  table["LRN"] = lower_local_response_norm;
  table["LpNormalization"] = lower_lp_norm;
}

}  // namespace nybble::onnx
