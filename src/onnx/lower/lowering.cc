#include "onnx/lower/lowering.h"

#include <algorithm>

#include "ir/size_folding.h"
#include "onnx/importer.h"

namespace nybble::onnx {
namespace {

template <class T>
const T& only_value(const Attribute& attribute, const std::vector<T>& values, const char* kind) {
  if (values.size() != 1) fail(ErrorKind::InvalidModel, "attribute '{}' must be {}", attribute.name, kind);
  return values[0];
}

}  // namespace

Value Lowering::input(size_t i) const {
  if (!has(i)) fail(ErrorKind::InvalidModel, "input {} is missing", i);
  return {graph_, inputs_[i]};
}

Value Lowering::input(size_t i, int least_rank) const {
  const Value x = input(i);
  if (x.rank() < least_rank)
    fail(ErrorKind::InvalidModel, "input {} has rank {}, but needs {} or more", i, x.rank(), least_rank);
  return x;
}

Value Lowering::float_input(size_t i, int least_rank) const {
  const Value x = input(i, least_rank);
  if (!is_float(x.dtype()))
    fail(ErrorKind::InvalidModel, "input {} is {}, but must be a float type", i, name_of(x.dtype()));
  return x;
}

std::vector<Value> Lowering::inputs() const {
  std::vector<Value> values = {input(0)};
  for (size_t i = 1; i < inputs_.size(); ++i) values.push_back(input(i));
  return values;
}

// Asks for the graph input that `id` is computed from, unless that is a tensor of data.
void Lowering::demand_value(NodeId id) const {
  for (NodeId ancestor : graph_.ancestors({&id, 1})) {
    const auto* source = graph_[ancestor].as<Input>();
    if (source != nullptr && source->type.rank() <= 1) throw NeedsInput(source->name, "value");
  }
}

Tensor Lowering::constant(size_t i) const {
  const Value x = input(i);
  if (x.is_constant()) return graph_.constant(x.id());
  demand_value(x.id());
  fail(ErrorKind::Unsupported, "input {} ('{}') must be constant, but is computed when the model runs", i,
       proto_.inputs[i]);
}

int64_t Lowering::constant_integer(size_t i) const {
  const Tensor value = constant(i);
  if (value.size() != 1)
    fail(ErrorKind::InvalidModel, "input {} must hold one value, but has {}", i, value.size());
  return value.integer(0);
}

Value Lowering::preferably_constant(size_t i) const {
  const Value x = input(i);
  if (graph_[x.id()].as<Input>()) demand_value(x.id());
  return x;
}

Dims Lowering::sizes(size_t i) const {
  const Value x = input(i);
  if (is_float(x.dtype()))
    fail(ErrorKind::InvalidModel, "input {} is {}, but must hold integers", i, name_of(x.dtype()));
  if (!known_shape(x.dims())) demand_value(x.id());
  return elements_as_dims(graph_, x.id());
}

int64_t Lowering::integer(std::string_view name, std::optional<int64_t> fallback) const {
  if (const Attribute* found = attribute(name)) return only_value(*found, found->integers, "an integer");
  if (!fallback) fail(ErrorKind::InvalidModel, "attribute '{}' is missing", name);
  return *fallback;
}

float Lowering::real(std::string_view name, float fallback) const {
  const Attribute* found = attribute(name);
  return found != nullptr ? only_value(*found, found->reals, "a float") : fallback;
}

std::string Lowering::string(std::string_view name, std::string_view fallback) const {
  const Attribute* found = attribute(name);
  return found != nullptr ? only_value(*found, found->strings, "a string") : std::string(fallback);
}

std::vector<int64_t> Lowering::integers(std::string_view name, std::vector<int64_t> fallback) const {
  const Attribute* found = attribute(name);
  return found != nullptr && !found->integers.empty() ? found->integers : std::move(fallback);
}

std::vector<int64_t> Lowering::axes(size_t i) const {
  if (!has(i)) return integers("axes");
  return input(i).dims() == Dims{0} ? std::vector<int64_t>{} : constant(i).integers();
}

void Lowering::output(size_t i, Value value) {
  if (i < outputs_.size()) outputs_[i] = value.id();
}

NodeId Lowering::result(size_t i) const {
  if (outputs_[i] == kAbsent)
    fail(ErrorKind::Unsupported, "output {} ('{}') is not supported", i, proto_.outputs[i]);
  return outputs_[i];
}

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail(ErrorKind::InvalidModel, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> checked_axes(const std::vector<int64_t>& axes, int rank) {
  std::vector<int> checked;
  for (int64_t axis : axes) {
    if (std::ranges::count(checked, checked_axis(axis, rank)) > 0)
      fail(ErrorKind::InvalidModel, "axis {} is given twice", axis);
    checked.push_back(checked_axis(axis, rank));
  }
  return checked;
}

NodeId add_stored_tensor(Graph& graph, const TensorProto& proto) {
  return graph.add(
      Constant{{check_tensor(proto), to_dims(proto.dims)}, [proto] { return load_tensor(proto); }}, {});
}

}  // namespace nybble::onnx
