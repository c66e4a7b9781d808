// What a lowering sees of one ONNX node. Every difference between opsets ends in this folder.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "base/error.h"
#include "onnx/lower/value.h"
#include "onnx/model.h"

namespace nybble::onnx {

class Lowering {
 public:
  Lowering(Graph& graph, const NodeProto& proto, int64_t opset, std::vector<NodeId> inputs)
      : graph_(graph),
        proto_(proto),
        opset_(opset),
        inputs_(std::move(inputs)),
        outputs_(proto.outputs.size(), kAbsent) {}

  Graph& graph() const { return graph_; }
  int64_t opset() const { return opset_; }

  // ---- Inputs. All but `has` throw if the input is absent.
  size_t input_count() const { return inputs_.size(); }
  bool has(size_t i) const { return i < inputs_.size() && inputs_[i] != kAbsent; }
  Value input(size_t i) const;
  Value input(size_t i, int least_rank) const;
  Value float_input(size_t i, int least_rank = 0) const;
  std::vector<Value> inputs() const;
  // An input that decides the graph's form. If it is a graph input, the model is compiled for each value.
  Tensor constant(size_t i) const;
  int64_t constant_integer(size_t i) const;
  // An input that lets a faster kernel run if it is constant, and is made so if it is a graph input.
  Value preferably_constant(size_t i) const;
  Dims sizes(size_t i) const;

  // ---- Attributes.
  const Attribute* attribute(std::string_view name) const { return proto_.attribute(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback) != 0; }
  float real(std::string_view name, float fallback) const;
  std::string string(std::string_view name, std::string_view fallback) const;
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {}) const;
  // The axes that older opsets give as an attribute, and newer ones as input `i`.
  std::vector<int64_t> axes(size_t i) const;

  // ---- Outputs.
  size_t output_count() const { return outputs_.size(); }
  bool wants(size_t i) const { return i < outputs_.size() && !proto_.outputs[i].empty(); }
  void output(size_t i, Value value);
  void output(Value value) { output(0, value); }
  NodeId result(size_t i) const;

 private:
  void demand_value(NodeId id) const;

  Graph& graph_;
  const NodeProto& proto_;
  int64_t opset_;
  std::vector<NodeId> inputs_;
  std::vector<NodeId> outputs_;
};

int checked_axis(int64_t axis, int rank);  // Counts a negative one from the end.
std::vector<int> checked_axes(const std::vector<int64_t>& axes, int rank);
NodeId add_stored_tensor(Graph& graph, const TensorProto& proto);

// By operator name, after its domain and a dot unless that is the default one.
using Lowerings = std::unordered_map<std::string, std::function<void(Lowering&)>>;

void add_activation_lowerings(Lowerings& table);
void add_arithmetic_lowerings(Lowerings& table);
void add_indexing_lowerings(Lowerings& table);
void add_matmul_lowerings(Lowerings& table);
void add_norm_lowerings(Lowerings& table);
void add_quantized_lowerings(Lowerings& table);
void add_reduce_lowerings(Lowerings& table);
void add_shape_lowerings(Lowerings& table);
void add_window_lowerings(Lowerings& table);

// ---- Shared by the float operators and their quantized forms.
// Channels-first, with the node's attributes. `op` carries what the attributes do not.
Value convolve(const Lowering& node, Value x, Value weights, Conv op = {}, NodeId zero_points = kAbsent);
// An integer convolution whose padding holds `fill`, which need not be constant.
Value convolve_padded_with(const Lowering& node, Value x, Value fill, Value weights, NodeId zero_points);
Value pool(const Lowering& node, Value x, Pooling pooling);
// numpy's matmul.
Value matrix_product(Value a, Value b, MatMul op = {}, NodeId zero_points = kAbsent);
Value general_matrix_product(const Lowering& node, Value a, Value b, std::optional<Value> c, float beta);

}  // namespace nybble::onnx
