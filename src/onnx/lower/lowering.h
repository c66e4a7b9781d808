// What a lowering sees of one ONNX node. Every difference between opsets ends in this folder.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "base/error.h"
#include "onnx/lower/value.h"
#include "onnx/model.h"

namespace nybble::onnx {

using enum Opcode;

class Subgraph;

constexpr int64_t kMaxPieces = 100000;  // In a sequence.

// What a name in the file stands for. A sequence exists only during import: as a list of tensors, or,
// if its length is not known yet, as one tensor that stacks them.
struct Binding {
  NodeId tensor = kAbsent;
  std::optional<std::vector<Value>> sequence;
  NodeId stacked = kAbsent;
  bool is_nothing = false;  // An optional without a value.

  bool is_present() const { return tensor != kAbsent || sequence || stacked != kAbsent; }
};

// Lowers a graph attribute on the given arguments, in place or into a body, and returns its outputs.
using Inliner =
    std::function<std::vector<Binding>(const GraphProto&, const std::vector<Binding>&, Subgraph* body)>;

struct Surroundings {
  bool is_nested = false;       // The graph is a body, whose inputs are not the model's.
  bool has_recurrence = false;  // As in ImportOptions.
};

// It notes which inputs and attributes are read. The importer refuses a node that has any other, so a
// lowering must `ignore` those that cannot change its result. Asking `has` is not reading.
class Lowering {
 public:
  Lowering(Graph& graph, const NodeProto& proto, int64_t opset, std::vector<Binding> inputs, Inliner inliner,
           Surroundings surroundings)
      : graph_(graph),
        proto_(proto),
        opset_(opset),
        inputs_(std::move(inputs)),
        outputs_(proto.outputs.size()),
        inliner_(std::move(inliner)),
        surroundings_(surroundings),
        read_inputs_(inputs_.size()),
        read_attributes_(proto.attributes.size()) {}

  Graph& graph() const { return graph_; }
  bool has_recurrence() const { return surroundings_.has_recurrence; }
  int64_t opset() const { return opset_; }
  Origin origin() const { return {proto_.label(), proto_.op_type}; }
  bool is_nested() const { return surroundings_.is_nested; }

  // ---- Inputs. All but `has` and `binding` throw if the input is absent.
  size_t input_count() const { return inputs_.size(); }
  bool has(size_t i) const { return i < inputs_.size() && inputs_[i].is_present(); }
  const Binding& binding(size_t i) const;
  std::vector<Value> sequence(size_t i) const;
  Value input(size_t i) const;
  Value input(size_t i, int least_rank) const;
  Value input_of_rank(size_t i, int rank) const;
  Value float_input(size_t i, int least_rank = 0) const;
  std::vector<Value> inputs() const;
  // An input that decides the graph's form; see Value::constant.
  Tensor constant(size_t i) const;
  int64_t constant_integer(size_t i) const;
  // An input that lets a faster kernel run if it is constant, and is made so if it is a graph input.
  Value preferably_constant(size_t i) const;
  Dims sizes(size_t i) const;
  Dim size(size_t i) const;

  // ---- Attributes.
  const Attribute* attribute(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback) != 0; }
  float real(std::string_view name, float fallback) const;
  std::string string(std::string_view name, std::string_view fallback) const;
  // A string that must be one of `choices`. The first stands in where it is absent.
  std::string choice(std::string_view name, const std::vector<std::string>& choices) const;
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {}) const;
  std::vector<float> reals(std::string_view name) const;
  std::vector<std::string> strings(std::string_view name) const;
  std::vector<Binding> call(std::string_view graph_attribute, const std::vector<Binding>& arguments,
                            Subgraph* body = nullptr) const;
  // The outputs of another operator on `inputs`. It has `attributes`, and then this node's, which
  // count as read if it reads them.
  std::vector<Value> lower_as(const std::string& name, std::vector<Binding> inputs,
                              std::vector<Attribute> attributes = {}, size_t output_count = 1) const;
  // The axes that older opsets give as an attribute, and newer ones as input `i`.
  std::vector<int64_t> axes(size_t i) const;

  // ---- What is not read.
  void ignore(std::initializer_list<std::string_view> attributes) const;
  void ignore_input(size_t i) const { binding(i); }
  void refuse_unread() const;

  // ---- Outputs.
  size_t output_count() const { return outputs_.size(); }
  bool wants(size_t i) const { return i < outputs_.size() && !proto_.outputs[i].empty(); }
  void output(size_t i, Value value);
  void output(Value value) { output(0, value); }
  void bind(size_t i, Binding binding);
  const Binding& result(size_t i) const;

 private:
  void refuse_unread_inputs() const;

  Graph& graph_;
  const NodeProto& proto_;
  int64_t opset_;
  std::vector<Binding> inputs_;
  std::vector<Binding> outputs_;
  Inliner inliner_;
  Surroundings surroundings_;
  mutable std::vector<bool> read_inputs_, read_attributes_;
};

int checked_axis(int64_t axis, int rank);  // Counts a negative one from the end.
std::vector<int> checked_axes(const std::vector<int64_t>& axes, int rank);
NodeId add_stored_tensor(Graph& graph, const TensorProto& proto);

// By operator name, after its domain and a dot unless that is the default one.
using Lowerings = std::unordered_map<std::string, std::function<void(Lowering&)>>;

const Lowerings& lowerings();

void add_activation_lowerings(Lowerings& table);
void add_arithmetic_lowerings(Lowerings& table);
void add_attention_lowerings(Lowerings& table);
void add_control_lowerings(Lowerings& table);
void add_conv_lowerings(Lowerings& table);
void add_conv_transpose_lowerings(Lowerings& table);
void add_einsum_lowerings(Lowerings& table);
void add_expert_lowerings(Lowerings& table);
void add_fused_lowerings(Lowerings& table);
void add_grouped_lowerings(Lowerings& table);
void add_host_lowerings(Lowerings& table);
void add_indexing_lowerings(Lowerings& table);
void add_integer_lowerings(Lowerings& table);
void add_legacy_lowerings(Lowerings& table);
void add_loss_lowerings(Lowerings& table);
void add_matmul_lowerings(Lowerings& table);
void add_norm_lowerings(Lowerings& table);
void add_packed_lowerings(Lowerings& table);
void add_pad_lowerings(Lowerings& table);
void add_pool_lowerings(Lowerings& table);
void add_quantized_lowerings(Lowerings& table);
void add_random_lowerings(Lowerings& table);
void add_recurrent_lowerings(Lowerings& table);
void add_reduce_lowerings(Lowerings& table);
void add_sampling_lowerings(Lowerings& table);
void add_resample_lowerings(Lowerings& table);
void add_resize_lowerings(Lowerings& table);
void add_rotary_lowerings(Lowerings& table);
void add_sequence_lowerings(Lowerings& table);
void add_shape_lowerings(Lowerings& table);
void add_signal_lowerings(Lowerings& table);
void add_trigonometric_lowerings(Lowerings& table);

// ---- Shared between families.
// One sample of an interpolation.
struct Tap {
  Value index, weight;
};
// A tap outside the image has no weight, and reads a pixel inside, which must not count even if it is NaN.
inline Value weighted(Value pixels, Value weight) {
  return select(weight.apply(Equal, 0), pixels.scalar(0), pixels * weight);
}
// Cast, with the node's `saturate`.
Value convert_type(const Lowering& node, Value x, DType dtype);
Value gather_elements(Value x, Value indices, int axis);
Value scatter_elements(Value x, Value indices, Value updates, int axis, Combining combining);
// The levels in each byte, low bits first, along the last axis.
Value unpack_bytes(Value bytes, int64_t bits);
Value log1p(Value x);
Value expm1(Value x);
// Integers, of which a zero makes the run fail.
Value checked_divisor(Value divisor);
// Scan as opset 8 has it, with a batch axis.
void lower_batched_scan(Lowering& node);
Value softmax(Value x, int axis, bool logarithm = false);
// Rotates pairs among the first 2R features of x [B,S,H,D], by the angles in cos and sin [B,S,R].
Value rotate(Value x, Value cos, Value sin, bool interleaved);
// Lowers an If by which the sizes pick one of two sets of stored tables. Returns false for any other.
bool choose_tables(Lowering& node);
// Channels-first, with the node's attributes. `op` carries what the attributes do not.
Value convolve(const Lowering& node, Value x, Value weights, Conv op = {}, NodeId zero_points = kAbsent);
// An integer convolution whose padding holds `fill`, which need not be constant.
Value convolve_padded_with(const Lowering& node, Value x, Value fill, Value weights, NodeId zero_points);
Value pool(const Lowering& node, Value x, Pooling pooling);
// numpy's matmul.
Value matrix_product(Value a, Value b, MatMul op = {}, NodeId zero_points = kAbsent);
Value general_matrix_product(const Lowering& node, Value a, Value b, std::optional<Value> c, float beta);

}  // namespace nybble::onnx
