#include "base/text.h"
#include "ir/channel_norm.h"
#include "ir/graph.h"

namespace nybble {
namespace {

std::string details_of(const Node& node) {
  std::vector<std::string> words;
  if (const auto* input = node.as<Input>()) words.push_back(input->name);
  if (const auto* elementwise = node.as<Elementwise>()) {
    for (const Instruction& instruction : elementwise->expression) {
      if (arity_of(instruction.opcode) > 0) words.emplace_back(name_of(instruction.opcode));
    }
  }
  if (const ChannelNorm* norm = channel_norm_of(node.op)) {
    if (norm->channels_last) words.emplace_back("channels_last");
    if (norm->activation != Activation::None) words.emplace_back("activation");
  }
  if (const Conversions* conversions = conversions_of(node.op)) {
    if (conversions->input) words.emplace_back("dequantize");
    if (conversions->output) words.emplace_back("quantize");
  }
  if (const Conv* conv = first_conv_of(node.op); conv != nullptr && conv->has_planar_input)
    words.emplace_back("planar");
  if (const Epilogue* epilogue = epilogue_of(node.op)) {
    if (node.operands[kGemmBias] != kAbsent) words.emplace_back("bias");
    if (node.operands[kGemmResidual] != kAbsent) words.emplace_back("residual");
    if (epilogue->activation != Activation::None) words.emplace_back("activation");
    if (epilogue->output) words.emplace_back("requantize");
  }
  if (const auto* chain = node.as<ConvChain>()) {
    words.emplace_back(chain->pools ? "pool" : "depthwise");
    if (chain->has(ConvChain::kExcite)) words.emplace_back("gate");
    if (chain->has(ConvChain::kProject)) words.emplace_back("pointwise");
    if (chain->links.back().epilogue.output) words.emplace_back("requantize");
  }
  return words.empty() ? "" : text("<{}>", join(words, ","));
}

}  // namespace

std::string to_string(const TensorType& type) {
  return text("{}{}", name_of(type.dtype), to_string(type.dims));
}

std::string to_string(const Graph& graph) {
  std::string listing;
  for (NodeId id : graph.live_nodes()) {
    const Node& node = graph[id];
    if (node.stage != Stage::Run) continue;
    std::vector<std::string> operands;
    for (NodeId operand : node.operands) {
      if (operand == kAbsent) continue;
      operands.push_back(graph[operand].stage == Stage::Run ? text("%{}", operand)
                                                            : to_string(graph[operand].type));
    }
    listing += text("%{} = {}{}({}) : {}\n", id, name_of(node.op), details_of(node), join(operands, ", "),
                    to_string(node.type));
  }
  return listing;
}

}  // namespace nybble
