// Squeeze-and-excite scales each channel of an image, and a pointwise convolution follows. Where the image is
// much larger than the weights, scaling those saves a pass over it.
#include <algorithm>

#include "ir/builder.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

// Whether it lies between 0 and 1, as a sigmoid or a hard one does. Scaling by it cannot overflow the
// weights.
bool is_share(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.as<Reshape>() || node.as<Copy>()) return is_share(graph, node.operands[0]);
  if (const Epilogue* epilogue = epilogue_of(node.op))
    return epilogue->activation == Activation::Clamp && epilogue->clamp_low >= 0 && epilogue->clamp_high <= 1;
  return !arguments_of(graph, id, Opcode::Sigmoid).empty();
}

}  // namespace

std::optional<Gated> gated_image(const Graph& graph, NodeId id) {
  const auto factors = arguments_of(graph, id, Opcode::Mul);
  if (factors.empty() || !graph.has_one_use(id) || graph.dtype(id) != DType::F32) return {};
  const Dims& dims = graph.dims(id);
  for (const int side : {0, 1}) {
    const NodeId image = factors[side], gate = factors[1 - side];
    if (graph.dims(image) == dims && graph.dims(gate) == Dims{dims[0], 1, 1, dims[3]} &&
        is_share(graph, gate))
      return Gated{image, gate};
  }
  return {};
}

NodeId gate_weights(Graph& graph, NodeId id, const Target& target) {
  constexpr int64_t kLeastPixels = 8;  // For each output channel.
  const Node& node = graph[id];
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || !target.varies_weights_freely || conv->groups != 1 ||
      !std::ranges::all_of(conv->window, &WindowAxis::reads_one_pixel))
    return kAbsent;
  const NodeId input = node.operands[kGemmInput], weights = node.operands[kGemmWeights];
  const Dims dims = graph.dims(input), result = node.type.dims;
  const Dim pixels = dims[1] * dims[2];
  const std::optional<Gated> gated = gated_image(graph, input);
  if (!gated || graph.dtype(weights) != DType::F32 || !result[3].known() ||
      pixels.known() < kLeastPixels * *result[3].known())
    return kAbsent;
  std::vector<NodeId> operands = node.operands;
  const MatMul product{.transposed_weights = true, .epilogue = conv->epilogue};
  operands[kGemmInput] = reshape(graph, gated->image, {dims[0], pixels, dims[3]});
  operands[kGemmWeights] = apply(
      graph, Opcode::Mul,
      {reshape(graph, weights, {1, result[3], dims[3]}), reshape(graph, gated->gate, {dims[0], 1, dims[3]})});
  if (NodeId& residual = operands[kGemmResidual]; residual != kAbsent)
    residual = reshape(graph, residual, {dims[0], pixels, result[3]});
  return reshape(graph, graph.add(product, operands), result);
}

}  // namespace nybble
