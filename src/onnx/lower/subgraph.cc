#include "onnx/lower/subgraph.h"

#include <algorithm>

#include "onnx/importer.h"

namespace nybble::onnx {

Subgraph::Subgraph(const Lowering& node, std::vector<NodeId>& operands)
    : outer_(node.graph()),
      operands_(operands),
      body_{Graph(outer_.evaluator(), outer_.assumes_no_broadcast(), outer_.wrong_guesses())} {
  graph().set_origin(graph().add_origin(node.origin()));
}

std::optional<Dim> Subgraph::inner_size(const Dim& outer) const {
  if (outer.known()) return outer;
  const auto found = std::ranges::find(sizes_, outer, &SharedSize::outer);
  return found == sizes_.end() ? std::nullopt : std::optional(found->inner);
}

std::optional<Dim> Subgraph::outer_size(const Dim& inner) const {
  if (inner.known()) return inner;
  const auto found = std::ranges::find(sizes_, inner, &SharedSize::inner);
  return found == sizes_.end() ? std::nullopt : std::optional(found->outer);
}

Value Subgraph::add_argument(int slot, const std::string& name, DType dtype,
                             const std::vector<std::optional<Dim>>& sizes) {
  Dims dims;
  for (const std::optional<Dim>& size : sizes) {
    const int64_t axis = std::ssize(dims);
    const Dim own({Symbol::Kind::AxisOfInput, graph().size(), axis}, text("{}.{}", name, axis));
    if (size && !inner_size(*size)) sizes_.push_back({*size, own});
    dims.push_back(size ? *inner_size(*size) : own);
  }
  body_.slots.push_back(slot);
  return {graph(), graph().add(Input{name, {dtype, dims}}, {})};
}

Value Subgraph::pass_in(Value outer, const std::string& name) {
  const int slot = static_cast<int>(operands_.size());
  const std::string unique = name.empty() || passed_.contains(name) ? text("{}#{}", name, slot) : name;
  operands_.push_back(outer.id());
  passed_[unique] = outer.id();
  return add_argument(slot, unique, outer.dtype(), {outer.dims().begin(), outer.dims().end()});
}

Dim Subgraph::pass_in(const Dim& outer) {
  if (!inner_size(outer)) {
    const Dim size = graph().element_as_dim(pass_in(size_scalar(outer_, outer), "").id(), 0);
    sizes_.push_back({outer, outer.never_negative() ? max(size, 0) : size});
  }
  return *inner_size(outer);
}

Value Subgraph::capture(Value outer, const std::string& name) {
  const NodeId id = outer.id();
  auto is_captured = [&](NodeId other) { return captured_.contains(other); };
  if (is_captured(id)) return {graph(), captured_[id]};
  if (outer.is_constant()) {
    for (NodeId step : outer_.ancestors({&id, 1}, is_captured)) {
      if (is_captured(step)) continue;
      std::vector<NodeId> operands = outer_[step].operands;
      for (NodeId& operand : operands) operand = operand == kAbsent ? kAbsent : captured_.at(operand);
      captured_[step] = graph().add(outer_[step].op, operands);
    }
  } else if (const auto* given = outer_[id].as<ShapeValue>()) {
    ShapeValue sizes = *given;
    for (Dim& size : sizes.values) size = pass_in(size);
    captured_[id] = graph().add(sizes, {});
  } else {
    captured_[id] = pass_in(outer, name).id();
  }
  return {graph(), captured_[id]};
}

Binding Subgraph::capture(const Binding& outer, const std::string& name) {
  Binding inner = outer;
  for (NodeId* id : {&inner.tensor, &inner.stacked}) {
    if (*id != kAbsent) *id = capture(Value(outer_, *id), name).id();
  }
  if (inner.sequence) {
    for (Value& piece : *inner.sequence) piece = capture(piece, name);
  }
  return inner;
}

std::vector<Value> Subgraph::build(const std::function<std::vector<Value>()>& lower) try {
  return lower();
} catch (const NeedsInput& need) {
  if (need.part == NeedsInput::Part::Size) {
    for (NodeId id : graph().inputs()) {
      if (graph()[id].as<Input>()->name != need.input) continue;
      if (const auto size = outer_size(graph().dims(id)[need.axis]))
        fixed(outer_, *size, text("the shape of '{}'", need.input));
    }
  } else if (const auto found = passed_.find(need.input); found != passed_.end()) {
    Value(outer_, found->second).constant(text("'{}'", need.input));
  }
  fail(ErrorKind::Unsupported, "the body's form depends on {}, which changes from step to step", need.input);
}

Body Subgraph::finish(const std::vector<Value>& outputs) {
  for (const Value& output : outputs)
    graph().add_output(text("result {}", graph().outputs().size()), output.id());
  graph().remove_unused();
  return std::move(body_);
}

Value seen_from(Subgraph* body, Value outer) { return body != nullptr ? body->capture(outer) : outer; }

void first_that_works(const std::function<void()>& deciding_later,
                      const std::function<void()>& deciding_on_import) {
  try {
    deciding_later();
  } catch (const NeedsInput&) {
    throw;
  } catch (const Error& first) {
    try {
      deciding_on_import();
    } catch (const Error& second) {
      if (second.kind() == ErrorKind::Unsupported) throw Error(first);
      throw;
    }
  }
}

}  // namespace nybble::onnx
