// Answers questions about the model that is being quantized.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "ir/ops.h"
#include "runtime/session.h"

namespace nybble::quantize {

using Names = std::unordered_set<std::string>;
using TensorTypes = std::unordered_map<std::string, TensorType>;

// A tensor that depends on no input.
struct Weights {
  DType dtype;
  Shape shape;
  std::function<Tensor()> load;
};

class SourceGraph {
 public:
  // Sorts the nodes into an order in which they can run. A subgraph also sees the constants of `outer`.
  explicit SourceGraph(onnx::Model model, const SourceGraph* outer = nullptr);

  SourceGraph nested(const onnx::GraphProto& body) const;  // It keeps a pointer to this one.

  const onnx::Model& model() const { return model_; }
  const std::vector<onnx::NodeProto>& nodes() const { return model_.graph.nodes; }

  // Computed from initializers alone. What is dequantized does not count: it is quantized already.
  bool is_constant(const std::string& name) const { return scope_of(name).constants_.contains(name); }
  std::optional<Weights> weights(const std::string& name) const;  // Nothing unless nybble can compute it.
  const onnx::NodeProto* producer(const std::string& name) const;
  bool is_output(const std::string& name) const;
  std::vector<size_t> readers(const std::string& name) const;
  // The position of the one node that reads the tensor, if nothing else needs it.
  std::optional<size_t> only_reader(const std::string& name) const;
  // Of the inputs and first output of each wanted node. Throws if nybble cannot load the model.
  TensorTypes types(bool (*is_wanted)(const onnx::NodeProto&), const Feeds& feeds) const;

 private:
  const SourceGraph& scope_of(const std::string& name) const;

  onnx::Model model_;
  const SourceGraph* outer_;
  Names constants_;
  std::unordered_map<std::string, size_t> initializers_;
  std::unordered_map<std::string, size_t> producers_;
  std::unordered_multimap<std::string, size_t> readers_;
};

// The graph for just these inputs' shapes, and their values where its form depends on them.
Graph import_for(const onnx::Model& model, const Feeds& feeds);
bool has_bodies(const onnx::NodeProto& node);
// Whether it holds for one of the nodes, or for one inside them.
bool any_node(const std::vector<onnx::NodeProto>& nodes, bool (*holds)(const onnx::NodeProto&));
// Its inputs, and the names that its subgraphs mention.
std::vector<std::string> names_used_by(const onnx::NodeProto& node);
// Whether it has a first input and output, and is one of these operators of the default domain.
bool is_one_of(const onnx::NodeProto& node, std::initializer_list<std::string_view> op_types);
std::string input_of(const onnx::NodeProto& node, size_t slot);  // Empty if absent.
int64_t integer_of(const onnx::NodeProto& node, std::string_view attribute, int64_t fallback);
float real_of(const onnx::NodeProto& node, std::string_view attribute, float fallback);

}  // namespace nybble::quantize
