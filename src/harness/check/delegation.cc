#include "harness/check/delegation.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "runtime/placement.h"

namespace nybble::harness::check {
namespace {

std::string squashed(const std::string& name) {
  std::string letters;
  for (const unsigned char character : name) {
    if (character != '_') letters += static_cast<char>(std::tolower(character));
  }
  return letters;
}

// A file can say that a product is quantized and still have it computed from dequantized floats.
std::string why_not_quantized(const Graph& graph, const std::vector<quantize::Layer>& layers) {
  const std::vector<std::vector<std::string>> names = origin_names(graph);
  for (const quantize::Layer& layer : layers) {
    if (!layer.kept_because.empty()) return text("'{}' stays in float: {}", layer.name, layer.kept_because);
    for (NodeId id : graph.live_nodes()) {
      const Node& node = graph[id];
      const bool is_gemm =
          node.as<Conv>() || node.as<ConvChain>() || node.as<MatMul>() || node.as<Attention>();
      if (is_gemm && is_float(graph.dtype(node.operands[0])) && std::ranges::count(names[id], layer.name) > 0)
        return text("'{}' is stored quantized, but computed in float", layer.name);
    }
  }
  return "";
}

}  // namespace

std::string operator_under_test(const std::string& case_name, const onnx::Model& model) {
  const std::string name = squashed(case_name.starts_with("test_") ? case_name.substr(5) : case_name);
  std::set<std::string> op_types;
  std::string longest;
  for (const onnx::NodeProto& node : model.graph.nodes) {
    op_types.insert(node.op_type);
    if (name.starts_with(squashed(node.op_type)) && node.op_type.size() > longest.size())
      longest = node.op_type;
  }
  return op_types.size() == 1 ? *op_types.begin() : longest;
}

void record_delegation(const Program& program, const std::vector<quantize::Layer>& layers, Row& row) {
  row.message = why_not_quantized(program.graph(), layers);
  for (const Placement& node : program.placement()) {
    const bool stayed = node.backend == program.backend().device().backend;
    ++(stayed ? row.delegated : row.undelegated)[node.op_type];
    // The quantizer turns one node into several, which all count.
    const bool is_tested = row.op_type.empty() || node.op_type == row.op_type || !layers.empty();
    if (!stayed && is_tested && row.message.empty())
      row.message = text("{} ran on {}: {}", node.op_type, node.backend, node.reason);
  }
  row.result = row.message.empty() ? Result::Delegated : Result::Undelegated;
}

}  // namespace nybble::harness::check
