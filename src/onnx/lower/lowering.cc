#include "onnx/lower/lowering.h"

#include <algorithm>

#include "ir/limits.h"
#include "ir/size_folding.h"
#include "onnx/importer.h"

namespace nybble::onnx {
namespace {

template <class T>
const T& only_value(const Attribute& attribute, const std::vector<T>& values, const char* kind) {
  if (values.size() != 1) fail(ErrorKind::InvalidModel, "attribute '{}' must be {}", attribute.name, kind);
  return values[0];
}

template <class T>
std::vector<T> all_values(const Attribute* attribute, std::vector<T> Attribute::* values, const char* kind) {
  if (attribute == nullptr) return {};
  const size_t count = attribute->reals.size() + attribute->integers.size() + attribute->strings.size();
  if (count != (attribute->*values).size() || attribute->tensor || attribute->graph)
    fail(ErrorKind::InvalidModel, "attribute '{}' must be a list of {}", attribute->name, kind);
  return attribute->*values;
}

}  // namespace

const Binding& Lowering::binding(size_t i) const {
  static const Binding kMissing;
  if (i >= inputs_.size()) return kMissing;
  read_inputs_[i] = true;
  return inputs_[i];
}

Value Lowering::input(size_t i) const {
  if (!has(i)) fail(ErrorKind::InvalidModel, "input {} is missing", i);
  if (binding(i).tensor == kAbsent)
    fail(ErrorKind::InvalidModel, "input {} is a sequence, but must be a tensor", i);
  return {graph_, inputs_[i].tensor};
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

std::vector<Value> Lowering::sequence(size_t i) const {
  if (!has(i) || binding(i).tensor != kAbsent)
    fail(ErrorKind::InvalidModel, "input {} must be a sequence", i);
  if (inputs_[i].sequence) return *inputs_[i].sequence;
  const Value whole(graph_, inputs_[i].stacked);
  const int64_t length = fixed(graph_, whole.dims()[0], "the length of the sequence");
  if (length > kMaxPieces) fail(ErrorKind::Unsupported, "the sequence has over {} tensors", kMaxPieces);
  std::vector<Value> pieces;
  for (int64_t k = 0; k < length; ++k) pieces.push_back(whole.pick(0, k));
  return pieces;
}

Value Lowering::input_of_rank(size_t i, int rank) const {
  const Value x = input(i);
  if (x.rank() != rank)
    fail(ErrorKind::InvalidModel, "input {} has rank {}, but needs {}", i, x.rank(), rank);
  return x;
}

Tensor Lowering::constant(size_t i) const { return input(i).constant(text("input {}", i)); }

int64_t Lowering::constant_integer(size_t i) const {
  const Tensor value = constant(i);
  if (value.size() != 1)
    fail(ErrorKind::InvalidModel, "input {} must hold one value, but has {}", i, value.size());
  return value.integer(0);
}

Value Lowering::preferably_constant(size_t i) const {
  const Value x = input(i);
  if (!is_nested() && graph_[x.id()].as<Input>() && x.rank() <= 1) constant(i);
  return x;
}

Dims Lowering::sizes(size_t i) const {
  const Value x = input(i);
  if (is_float(x.dtype()))
    fail(ErrorKind::InvalidModel, "input {} is {}, but must hold integers", i, name_of(x.dtype()));
  fixed(graph_, product(x.dims()), "the length of a list of sizes");
  return elements_as_dims(graph_, x.id());
}

Dim Lowering::size(size_t i) const {
  const Dims all = sizes(i);
  if (all.size() != 1)
    fail(ErrorKind::InvalidModel, "input {} must hold one value, but has {}", i, all.size());
  return all[0];
}

const Attribute* Lowering::attribute(std::string_view name) const {
  const Attribute* found = proto_.attribute(name);
  if (found != nullptr) read_attributes_[found - proto_.attributes.data()] = true;
  return found;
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

std::string Lowering::choice(std::string_view name, const std::vector<std::string>& choices) const {
  const std::string given = string(name, choices[0]);
  if (std::ranges::count(choices, given) == 0)
    fail(ErrorKind::InvalidModel, "{} is '{}', but must be one of {}", name, given, join(choices, ", "));
  return given;
}

std::vector<int64_t> Lowering::integers(std::string_view name, std::vector<int64_t> fallback) const {
  std::vector<int64_t> values = all_values(attribute(name), &Attribute::integers, "integers");
  return std::move(values.empty() ? fallback : values);
}

std::vector<float> Lowering::reals(std::string_view name) const {
  return all_values(attribute(name), &Attribute::reals, "floats");
}

std::vector<std::string> Lowering::strings(std::string_view name) const {
  return all_values(attribute(name), &Attribute::strings, "strings");
}

std::vector<int64_t> Lowering::axes(size_t i) const {
  if (!has(i)) return integers("axes");
  if (const auto count = product(input(i).dims()).known(); count > kMaxListLength)
    fail(ErrorKind::InvalidModel, "input {} has {} values, but is a list of axes", i, *count);
  return input(i).dims() == Dims{0} ? std::vector<int64_t>{} : constant(i).integers();
}

void Lowering::ignore(std::initializer_list<std::string_view> attributes) const {
  for (const std::string_view name : attributes) attribute(name);
}

void Lowering::refuse_unread_inputs() const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (read_inputs_[i] || !has(i)) continue;
    fail(ErrorKind::Unsupported, "input {}{} is not supported", i,
         i < proto_.inputs.size() ? text(" ('{}')", proto_.inputs[i]) : "");
  }
}

void Lowering::refuse_unread() const {
  refuse_unread_inputs();
  for (size_t i = 0; i < read_attributes_.size(); ++i) {
    const std::string& name = proto_.attributes[i].name;
    // ONNX leaves names that start with two underscores to tools, for their own notes.
    if (read_attributes_[i] || name.starts_with("__")) continue;
    if (proto_.attribute(name) != &proto_.attributes[i])
      fail(ErrorKind::InvalidModel, "attribute '{}' is given twice", name);
    fail(ErrorKind::Unsupported, "attribute '{}' is not supported", name);
  }
}

void Lowering::output(size_t i, Value value) { bind(i, {value.id()}); }

void Lowering::bind(size_t i, Binding binding) {
  if (i < outputs_.size()) outputs_[i] = std::move(binding);
}

std::vector<Binding> Lowering::call(std::string_view graph_attribute, const std::vector<Binding>& arguments,
                                    Subgraph* body) const {
  const Attribute* found = attribute(graph_attribute);
  if (found == nullptr || !found->graph)
    fail(ErrorKind::InvalidModel, "attribute '{}' must be a graph", graph_attribute);
  return inliner_(*found->graph, arguments, body);
}

std::vector<Value> Lowering::lower_as(const std::string& name, std::vector<Binding> inputs,
                                      std::vector<Attribute> attributes, size_t output_count) const {
  NodeProto proto = proto_;
  proto.inputs.clear();
  proto.outputs.assign(output_count, name);
  const size_t added = attributes.size();
  attributes.insert(attributes.end(), proto.attributes.begin(), proto.attributes.end());
  proto.attributes = std::move(attributes);
  Lowering other(graph_, proto, kNewestOpset, std::move(inputs), inliner_, surroundings_);
  lowerings().at(name)(other);
  other.refuse_unread_inputs();
  for (size_t i = 0; i < read_attributes_.size(); ++i) {
    if (other.read_attributes_[added + i]) read_attributes_[i] = true;
  }
  std::vector<Value> outputs;
  for (size_t i = 0; i < output_count; ++i) outputs.emplace_back(graph_, other.result(i).tensor);
  return outputs;
}

const Binding& Lowering::result(size_t i) const {
  if (!outputs_[i].is_present() && !outputs_[i].is_nothing)
    fail(ErrorKind::Unsupported, "output {} ('{}') is not supported", i, proto_.outputs[i]);
  return outputs_[i];
}

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail(ErrorKind::InvalidModel, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> checked_axes(const std::vector<int64_t>& axes, int rank) {
  check_rank(rank);
  std::vector<int> checked;
  for (int64_t axis : axes) {
    if (std::ranges::count(checked, checked_axis(axis, rank)) > 0)
      fail(ErrorKind::InvalidModel, "axis {} is given twice", axis);
    checked.push_back(checked_axis(axis, rank));
  }
  return checked;
}

NodeId add_stored_tensor(Graph& graph, const TensorProto& proto) {
  Constant constant{{check_tensor(proto), to_dims(proto.dims)}, [proto] { return load_tensor(proto); }};
  if (proto.file && proto.raw) {
    constant.key = [file = proto.file, offset = proto.raw->data() - proto.file->bytes().data()] {
      Key key(file->digest(), offset);
      key.add_source(file);
      return key;
    };
  }
  return graph.add(std::move(constant), {});
}

}  // namespace nybble::onnx
