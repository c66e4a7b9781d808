// A graph of ONNX Runtime's in nybble's ONNX structs, from which any set of nodes can be cut as a model.
#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "onnx/model.h"

namespace nybble::ort_plugin {

struct SourceGraph {
  onnx::Model header;                  // All but the graph.
  std::vector<onnx::NodeProto> nodes;  // Each after those that make its inputs.
  std::vector<std::string> refusals;   // By node: why it stays with ONNX Runtime, or empty.
  std::unordered_map<std::string, onnx::ValueInfo> values;
  std::unordered_map<std::string, onnx::TensorProto> constants;
  std::set<std::string> outputs;
};

// What a node reads, also from within its bodies.
std::vector<std::string> reads_of(const onnx::NodeProto& node);
// The model of these nodes, which has no outputs yet.
onnx::Model cut_model(const SourceGraph& graph, std::span<const size_t> nodes);

}  // namespace nybble::ort_plugin
