// Mobile networks widen an image, filter each channel, and narrow it again. Each layer alone does too little
// arithmetic to hide the traffic of the wide tensors.
#include <algorithm>

#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

// A deeper product hides its own traffic, and must be blocked by depth.
constexpr int64_t kMostDepth = 256;

Shape weights_of(const Graph& graph, NodeId id) {
  return *known_shape(graph.dims(graph[id].operands[kGemmWeights]));
}

// Null unless it is in float32 or in 8 bits throughout, with constant weights.
const Conv* plain_conv(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* conv = node.as<Conv>();
  if (conv == nullptr) return nullptr;
  const NodeId input = node.operands[kGemmInput], weights = node.operands[kGemmWeights];
  if (!graph.is_constant(weights) || element_count(weights_of(graph, id)) == 0) return nullptr;
  if (is_8bit(graph.dtype(input))) return conv->epilogue.output ? conv : nullptr;
  const bool is_float32 = graph.dtype(input) == DType::F32 && graph.dtype(weights) == DType::F32 &&
                          node.type.dtype == DType::F32 && conv->floats.operands == DType::F32;
  return is_float32 && node.operands[kGemmScale] == kAbsent ? conv : nullptr;
}

bool has_short_epilogue(const Node& node) {
  const Epilogue& epilogue = node.as<Conv>()->epilogue;
  if (node.operands[kGemmResidual] != kAbsent || epilogue.before_residual) return false;
  if (epilogue.activation == Activation::None || epilogue.activation == Activation::Clamp) return true;
  return !epilogue.output &&
         (epilogue.activation == Activation::Silu || epilogue.activation == Activation::HardSwish);
}

bool has_centred_weights(const Graph& graph, const Node& node) {
  const int32_t centre = graph.dtype(node.operands[kGemmWeights]) == DType::U8 ? 128 : 0;
  if (node.operands[kGemmZeroPoints] == kAbsent) return centre == 0;
  const Tensor zero_points = graph.constant(node.operands[kGemmZeroPoints]);
  return std::ranges::count(std::span(zero_points.data<int32_t>(), zero_points.size()), centre) ==
         zero_points.size();
}

// With a window and more channels than an image has, Winograd is the better saving.
bool expands(const Graph& graph, NodeId id) {
  const Conv* conv = plain_conv(graph, id);
  if (conv == nullptr || conv->groups != 1 || conv->window[1].dilation != 1 ||
      !has_short_epilogue(graph[id]) || !graph.has_one_use(id))
    return false;
  const Shape weights = weights_of(graph, id);
  const int64_t taps = weights[1] * weights[2];
  return taps * weights[3] <= kMostDepth && (taps == 1 || weights[3] <= 4) &&
         has_centred_weights(graph, graph[id]);
}

// Whether it can follow its input, which expands.
bool filters(const Graph& graph, NodeId id) {
  const Conv* conv = plain_conv(graph, id);
  if (conv == nullptr || !has_short_epilogue(graph[id])) return false;
  const Shape weights = weights_of(graph, id);
  const auto& [down, across] = conv->window;
  const bool has_kernel = conv->groups == weights[0] && weights[3] == 1 &&
                          (across.size == 3 || across.size == 5) && down.size == across.size &&
                          across.stride <= 2 && down.stride == across.stride && down.dilation == 1 &&
                          across.dilation == 1;
  const NodeId input = graph[id].operands[kGemmInput];
  if (!has_kernel || !expands(graph, input)) return false;
  const auto& levels = graph[input].as<Conv>()->epilogue.output;
  return !levels || levels->zero_point == conv->input_zero_point;
}

// The chain pads with zeros, which do no harm after a ReLU if each window holds a pixel.
bool pools(const Graph& graph, const Node& node) {
  const auto* pool = node.as<Pool>();
  if (pool == nullptr || pool->pooling != Pooling::Max || node.type.dtype != DType::F32 ||
      !expands(graph, node.operands[0]))
    return false;
  const Epilogue& epilogue = graph[node.operands[0]].as<Conv>()->epilogue;
  return epilogue.activation == Activation::Clamp && epilogue.clamp_low >= 0 && epilogue.clamp_high >= 0 &&
         std::ranges::all_of(pool->window, [](const WindowAxis& axis) {
           return axis.size == 3 && axis.stride == 2 && axis.dilation == 1 && axis.pad_before < 2 &&
                  axis.pad_after < 2;
         });
}

// Bytes are few enough to stay in the cache as they are.
bool projects(const Graph& graph, NodeId id) {
  const Conv* conv = plain_conv(graph, id);
  return conv != nullptr && conv->groups == 1 && !conv->epilogue.output &&
         std::ranges::all_of(conv->window, &WindowAxis::reads_one_pixel);
}

NodeId with_links(Graph& graph, ConvChain chain, std::vector<NodeId> operands,
                  std::initializer_list<NodeId> links) {
  for (const NodeId id : links) {
    const Node& link = graph[id];
    chain.links.push_back(*link.as<Conv>());
    operands.push_back(kAbsent);
    operands.insert(operands.end(), link.operands.begin() + 1, link.operands.end());
  }
  return graph.add(std::move(chain), std::move(operands));
}

bool awaits_projection(const Node& node) {
  return node.as<ConvChain>() && !node.as<ConvChain>()->has(ConvChain::kProject);
}

// The input of a layer that can be part of a gate.
NodeId before_gate_layer(const Graph& graph, NodeId id) {
  const bool suits = id != kAbsent && graph.has_one_use(id) && projects(graph, id) &&
                     graph[id].operands[kGemmResidual] == kAbsent;
  return suits ? graph[id].operands[kGemmInput] : kAbsent;
}

NodeId with_gate(Graph& graph, const Gated& gated, NodeId project) {
  const Node& image = graph[gated.image];
  if (!awaits_projection(image) || image.as<ConvChain>()->pools || image.users.size() != 2 ||
      graph.is_pinned(gated.image) || !graph.has_one_use(gated.gate))
    return kAbsent;
  ConvChain chain = *image.as<ConvChain>();
  const NodeId logit = first_argument(graph, gated.gate, Opcode::Sigmoid);
  chain.has_sigmoid = logit != kAbsent;
  const NodeId excite = chain.has_sigmoid ? logit : gated.gate;
  const NodeId squeeze = before_gate_layer(graph, excite), mean = before_gate_layer(graph, squeeze);
  const Reduce* reduce = mean == kAbsent ? nullptr : graph[mean].as<Reduce>();
  if (reduce == nullptr || *reduce != Reduce{Reduction::Mean, 1, 3} || !graph.has_one_use(mean) ||
      graph[mean].operands[0] != gated.image)
    return kAbsent;
  return with_links(graph, std::move(chain), image.operands, {project, squeeze, excite});
}

}  // namespace

NodeId chain_convolutions(Graph& graph, NodeId id, const Target& target) {
  const Node& node = graph[id];
  if (target.chains_pools && pools(graph, node)) {
    const Node& conv = graph[node.operands[0]];
    std::vector<NodeId> operands = conv.operands;
    operands.resize(ConvChain::slot(ConvChain::kProject, kGemmInput), kAbsent);
    return graph.add(ConvChain{{*conv.as<Conv>(), Conv{node.as<Pool>()->window}}, true}, std::move(operands));
  }
  if (!node.as<Conv>() || !(is_8bit(node.type.dtype) ? target.chains_integers : target.chains_floats))
    return kAbsent;
  const NodeId input = node.operands[kGemmInput];
  const Node& before = graph[input];
  if (filters(graph, id)) return with_links(graph, {{*before.as<Conv>()}}, before.operands, {id});
  const bool starts_next_chain = graph.has_one_use(id) && filters(graph, node.users[0]);
  if (!projects(graph, id) || starts_next_chain) return kAbsent;
  if (const auto gated = gated_image(graph, input); gated && target.chains_gates)
    return with_gate(graph, *gated, id);
  if (!awaits_projection(before) || !graph.has_one_use(input)) return kAbsent;
  return with_links(graph, *before.as<ConvChain>(), before.operands, {id});
}

}  // namespace nybble
