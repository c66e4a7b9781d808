// Sequences and optionals inside a graph. They leave no trace in the lowered one.
#include <algorithm>
#include <utility>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

void output_sequence(Lowering& node, std::vector<Value> pieces) {
  node.bind(0, {kAbsent, std::move(pieces)});
}

// Input `i`, counted from the end if negative. `past_end` admits the length itself.
int64_t position_in(const Lowering& node, size_t i, bool past_end) {
  const int64_t length = std::ssize(node.sequence(0));
  const int64_t end = past_end ? length + 1 : length;
  const int64_t position = node.has(i) ? node.constant_integer(i) : end - 1;
  if (position < -length || position >= end)
    fail(ErrorKind::InvalidModel, "position {} is outside a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

// Input 0 as one tensor, if its length is not known yet.
std::optional<Value> stacked_input(const Lowering& node) {
  const NodeId id = node.binding(0).stacked;
  return id == kAbsent ? std::nullopt : std::optional(Value(node.graph(), id));
}

void lower_sequence_at(Lowering& node) {
  const Value position = node.input(1).reshape({});
  if (const auto whole = stacked_input(node)) return node.output(whole->gather(0, position));
  const std::vector<Value> pieces = node.sequence(0);
  auto is_like_first = [&](Value piece) { return piece.dims() == pieces[0].dims(); };
  const bool stacks =
      !position.is_constant() && !pieces.empty() && std::ranges::all_of(pieces, is_like_first);
  node.output(stacks ? stack(pieces, 0).gather(0, position) : pieces[position_in(node, 1, false)]);
}

void lower_split_to_sequence(Lowering& node) {
  const Value x = node.input(0);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  node.ignore({"keepdims"});  // Where the sizes are given.
  std::vector<Value> pieces;
  if (node.has(1) && node.input(1).rank() > 0) {
    Dim start = 0;
    for (const Dim& size : node.sizes(1))
      pieces.push_back(x.slice(axis, std::exchange(start, start + size), size));
    node.graph().require(Condition::Kind::Equal, start, x.dims()[axis],
                         "the sum of the parts and the size of the axis");
    return output_sequence(node, pieces);
  }
  const int64_t chunk = node.has(1) ? node.constant_integer(1) : 1;
  const bool drops_axis = !node.has(1) && !node.flag("keepdims", true);
  if (chunk == 1 && !x.dims()[axis].known()) {
    const Value whole = x.move_axis(axis, 0);
    return node.bind(0, {.stacked = (drops_axis ? whole : whole.unsqueeze(axis + 1)).id()});
  }
  const int64_t size = fixed(node.graph(), x.dims()[axis], "the number of pieces");
  if (chunk < 1 || size / chunk > kMaxPieces)
    fail(ErrorKind::Unsupported, "cannot split {} into pieces of {}", size, chunk);
  for (int64_t start = 0; start < size; start += std::min(chunk, size))
    pieces.push_back(drops_axis ? x.pick(axis, start) : x.slice(axis, start, std::min(chunk, size - start)));
  output_sequence(node, pieces);
}

void lower_concat_from_sequence(Lowering& node) {
  const bool stacks = node.flag("new_axis");
  if (const auto whole = stacked_input(node)) {
    const int axis = checked_axis(node.integer("axis"), whole->rank() - (stacks ? 0 : 1));
    const Value moved = whole->move_axis(0, axis);
    if (stacks) return node.output(moved);
    Dims dims(whole->dims().begin() + 1, whole->dims().end());
    dims[axis] = dims[axis] * whole->dims()[0];
    return node.output(moved.reshape(dims));
  }
  const std::vector<Value> pieces = node.sequence(0);
  if (pieces.empty()) fail(ErrorKind::InvalidModel, "the sequence is empty");
  const int axis = checked_axis(node.integer("axis"), pieces[0].rank() + (stacks ? 1 : 0));
  node.output(stacks ? stack(pieces, axis) : concat(pieces, axis));
}

// Inputs that are not sequences go whole to each call.
void lower_sequence_map(Lowering& node) {
  node.ignore({"body"});  // The sequence may be empty.
  const size_t length = node.sequence(0).size();
  std::vector<std::vector<Value>> columns, results(node.output_count());
  for (size_t i = 0; i < node.input_count(); ++i) {
    const bool is_whole = node.binding(i).tensor != kAbsent;
    columns.push_back(is_whole ? std::vector(length, node.input(i)) : node.sequence(i));
    if (columns[i].size() != length) {
      fail(ErrorKind::InvalidArgument, "input {} has {} tensors, but input 0 has {}", i, columns[i].size(),
           length);
    }
  }
  for (size_t k = 0; k < length; ++k) {
    std::vector<Binding> arguments;
    for (const std::vector<Value>& column : columns) arguments.push_back({column[k].id()});
    const std::vector<Binding> outputs = node.call("body", arguments);
    for (size_t i = 0; i < results.size(); ++i) {
      if (i >= outputs.size() || outputs[i].tensor == kAbsent)
        fail(ErrorKind::InvalidModel, "the body gives no tensor for output {}", i);
      results[i].emplace_back(node.graph(), outputs[i].tensor);
    }
  }
  for (size_t i = 0; i < results.size(); ++i) node.bind(i, {.sequence = results[i]});
}

}  // namespace

void add_sequence_lowerings(Lowerings& table) {
  table["SequenceEmpty"] = [](Lowering& node) {
    node.ignore({"dtype"});  // The first tensor to be inserted has it.
    output_sequence(node, {});
  };
  table["SequenceConstruct"] = [](Lowering& node) { output_sequence(node, node.inputs()); };
  table["SequenceLength"] = [](Lowering& node) {
    const auto whole = stacked_input(node);
    node.output(size_scalar(node.graph(), whole ? whole->dims()[0] : std::ssize(node.sequence(0))));
  };
  table["SequenceAt"] = lower_sequence_at;
  table["SequenceInsert"] = [](Lowering& node) {
    std::vector<Value> pieces = node.sequence(0);
    pieces.insert(pieces.begin() + position_in(node, 2, true), node.input(1));
    output_sequence(node, pieces);
  };
  table["SequenceErase"] = [](Lowering& node) {
    std::vector<Value> pieces = node.sequence(0);
    pieces.erase(pieces.begin() + position_in(node, 1, false));
    output_sequence(node, pieces);
  };
  table["SplitToSequence"] = lower_split_to_sequence;
  table["ConcatFromSequence"] = lower_concat_from_sequence;
  table["SequenceMap"] = lower_sequence_map;
  table["Optional"] = [](Lowering& node) {
    node.ignore({"type"});
    node.bind(0, node.has(0) ? node.binding(0) : Binding{.is_nothing = true});
  };
  table["OptionalGetElement"] = [](Lowering& node) {
    if (!node.has(0)) fail(ErrorKind::InvalidArgument, "the optional has no value");
    node.bind(0, node.binding(0));
  };
  table["OptionalHasElement"] = [](Lowering& node) {
    node.output({node.graph(), add_scalar(node.graph(), DType::Bool, node.binding(0).is_present() ? 1 : 0)});
  };
}

}  // namespace nybble::onnx
