// Operators of ONNX Runtime's optimisers and quantizers that are a few others in a row.
#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "onnx/lower/activation.h"

namespace nybble::onnx {
namespace {

std::vector<Binding> first_inputs(const Lowering& node, size_t count) {
  std::vector<Binding> inputs;
  for (size_t i = 0; i < count; ++i) inputs.push_back(node.binding(i));
  return inputs;
}

Value dequantized(const Lowering& node, Value levels, size_t scale_slot, size_t zero_slot) {
  const Value x = levels.cast(DType::F32);
  return (node.has(zero_slot) ? x - node.input(zero_slot).reshape({}).cast(DType::F32) : x) *
         node.input(scale_slot).reshape({}).cast(DType::F32);
}

void lower_fused_conv(Lowering& node) {
  Value y = node.lower_as("Conv", first_inputs(node, 3))[0];
  if (node.has(3)) y = y + node.input(3);
  const std::string name = node.string("activation", "");
  if (name.empty()) return node.output(y);
  const std::vector<float> given = node.reals("activation_params");
  if (name == "Clip" && given.size() == 2) return node.output(clamp(y, given[0], given[1]));
  if (name == "HardSwish") return node.output(y.apply(Opcode::HardSwish));
  NamedActivation activation = activation_named(name);
  std::copy_n(given.begin(), std::min(given.size(), activation.parameters.size()),
              activation.parameters.begin());
  node.output(activation(y));
}

void lower_fused_gemm(Lowering& node) {
  const Value y = node.lower_as("Gemm", first_inputs(node, 3))[0];
  const std::string name = node.string("activation", "");
  node.ignore({"activation_alpha", "activation_beta", "activation_gamma"});  // Those that it has no use for.
  if (name.empty()) return node.output(y);
  NamedActivation activation = activation_named(name);
  for (size_t i = 0; float& parameter : activation.parameters)
    parameter = node.real(i++ == 0         ? "activation_alpha"
                          : name == "Selu" ? "activation_gamma"
                                           : "activation_beta",
                          parameter);
  node.output(activation(y));
}

void lower_fused_matmul(Lowering& node) {
  auto operand = [&](size_t i, const char* moves_batch, const char* transposes) {
    Value x = node.float_input(i, 1).widened();
    if (node.flag(moves_batch) && x.rank() > 2) x = x.move_axis(0, x.rank() - 2);
    return node.flag(transposes) && x.rank() > 1 ? x.move_axis(x.rank() - 1, x.rank() - 2) : x;
  };
  const Value y = matrix_product(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  const float alpha = node.real("alpha", 1);
  node.output((alpha == 1 ? y : y * alpha).cast(node.input(0).dtype()));
}

void lower_quantized_attention(Lowering& node) {
  if (node.flag("do_rotary") || node.flag("past_present_share_buffer"))
    fail(ErrorKind::Unsupported, "do_rotary and shared buffers are not supported");
  std::vector<Binding> inputs;
  for (size_t i : {0, 1, 3, 4, 6, 7, 2}) inputs.push_back(node.binding(i));
  const Value packed = node.lower_as("com.microsoft.MatMulIntegerToFloat", inputs)[0];
  if (packed.rank() != 3) fail(ErrorKind::InvalidModel, "the input has rank {}, but needs 3", packed.rank());
  const Dim width = floor_div(packed.dims()[2], 3);
  inputs.assign(8, {});
  for (int i = 0; i < 3; ++i) inputs[i] = {packed.slice(2, width * i, width).id()};
  inputs[4] = node.binding(5);
  if (node.has(8)) {
    const Value past = node.input_of_rank(8, 5);
    node.graph().require(Condition::Kind::Equal, past.dims()[0], 2, "the parts of the past and a pair");
    for (int i = 0; i < 2; ++i) inputs[6 + i] = {past.pick(0, i).id()};
  }
  const std::vector<Value> results = node.lower_as("com.microsoft.MultiHeadAttention", inputs, {}, 3);
  node.output(results[0]);
  node.output(1, stack({results[1], results[2]}, 0));
}

// Only the gathered rows are dequantized.
void lower_quantized_embedding(Lowering& node) {
  const Value ids = node.input_of_rank(0, 2);
  auto part = [&](size_t i, Value levels) { return dequantized(node, levels, i + 6, i + 11); };
  Value x = part(2, node.input_of_rank(2, 2).gather(0, ids)) +
            part(3, node.input_of_rank(3, 2).gather(0, iota(node.graph(), ids.dims()[1])));
  if (node.has(1)) x = x + part(4, node.input_of_rank(4, 2).gather(0, node.input(1)));
  for (const size_t i : {10, 15}) node.ignore_input(i);  // Without segments, they convert nothing.
  const Attribute epsilon{.name = "epsilon", .reals = {node.real("epsilon", 1e-12F)}};
  node.output(node.lower_as("LayerNormalization",
                            {{x.id()}, {part(5, node.input(5)).id()}, {part(6, node.input(6)).id()}},
                            {epsilon})[0]);
  node.output(1, node.has(7) ? node.input_of_rank(7, 2).reduce(Reduction::Sum, {1}).pick(1, 0)
                             : zeros(node.graph(), DType::I32, {ids.dims()[0]}));
}

// The weights are dequantized, and the state is not rounded to 8 bits at each step.
void lower_quantized_lstm(Lowering& node) {
  std::vector<Binding> inputs = first_inputs(node, 8);
  for (size_t i : {1, 2}) {
    const Value levels = node.input_of_rank(i, 3).move_axis(2, 1).cast(DType::F32);
    auto by_row = [&](size_t slot) {
      const Value x = node.input(slot, 1).cast(DType::F32).flatten(1);
      return x.unsqueeze(2);
    };
    inputs[i] = {((levels - by_row(7 + 2 * i)) * by_row(6 + 2 * i)).id()};
  }
  const std::vector<Value> results = node.lower_as("LSTM", inputs, {}, 3);
  for (size_t i = 0; i < results.size(); ++i) node.output(i, results[i]);
}

// bitsandbytes' levels are not evenly spaced, so the weights are widened to floats.
void lower_matmul_bnb4(Lowering& node) {
  static constexpr std::array<std::array<double, 16>, 2> kLevels = {{
      {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25, -0.0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5,
       -1.0 / 6, -0.25},
      {-1, -0.696192801, -0.525073051, -0.394917488, -0.284441382, -0.184773430, -0.0910500363, 0,
       0.0795802996, 0.160930201, 0.246112302, 0.337915242, 0.440709829, 0.562617004, 0.722956836, 1},
  }};
  Graph& graph = node.graph();
  node.ignore({"training_mode"});
  const int64_t kind = node.integer("quant_type");
  const int64_t block = node.integer("block_size");
  const Shape shape = {node.integer("N"), node.integer("K")};
  const int64_t count = element_count(shape);
  if (kind < 0 || kind > 1 || block < 2 || block % 2 != 0 || node.input(1).dtype() != DType::U8)
    fail(ErrorKind::InvalidModel, "needs uint8 weights, a quant_type of 0 or 1 and an even block_size");
  Tensor pairs(DType::F32, {256, 2});  // By byte, whose high half comes first.
  for (int64_t i = 0; i < pairs.size(); ++i)
    pairs.set_real(i, kLevels[kind][i % 2 == 0 ? i / 32 : i / 2 % 16]);

  const int64_t blocks = ceil_div(count, block);
  const Value bytes = node.input(1).reshape({ceil_div(count, 2)});
  const Value whole = bytes.pad(0, 0, Dim(blocks) * (block / 2) - bytes.dims()[0], bytes.scalar(0));
  const Value levels = constant_of(graph, pairs).gather(0, whole.cast(DType::I32));
  const Value weights =
      (levels.reshape({blocks, block}) * node.input(2).cast(DType::F32).reshape({blocks, 1}))
          .reshape({Dim(blocks) * block})
          .slice(0, 0, count)
          .reshape(to_dims(shape));
  const Value x = node.float_input(0, 1);
  node.output(matrix_product(x.cast(DType::F32), weights, {.transposed_weights = node.flag("transB", true)})
                  .cast(x.dtype()));
}

void lower_bias_split_gelu(Lowering& node) {
  const Value x = node.float_input(0, 1) + node.input_of_rank(1, 1);
  const int last = x.rank() - 1;
  const Dim half = floor_div(x.dims()[last], 2);
  node.graph().require(Condition::Kind::Equal, x.dims()[last], half * 2, "the last size and an even one");
  node.output(x.slice(last, 0, half) * x.slice(last, half, half).apply(Opcode::Gelu));
}

}  // namespace

void add_fused_lowerings(Lowerings& table) {
  table["com.microsoft.BiasAdd"] = [](Lowering& node) {
    node.output(node.input(0) + node.input(1) + node.input(2));
  };
  table["com.microsoft.BiasSplitGelu"] = lower_bias_split_gelu;
  table["com.microsoft.DynamicQuantizeLSTM"] = lower_quantized_lstm;
  table["com.microsoft.FusedConv"] = lower_fused_conv;
  table["com.microsoft.FusedGemm"] = lower_fused_gemm;
  table["com.microsoft.FusedMatMul"] = table["com.microsoft.TransposeMatMul"] = lower_fused_matmul;
  table["com.microsoft.MatMulBnb4"] = lower_matmul_bnb4;
  table["com.microsoft.QAttention"] = lower_quantized_attention;
  table["com.microsoft.QEmbedLayerNormalization"] = lower_quantized_embedding;
}

}  // namespace nybble::onnx
