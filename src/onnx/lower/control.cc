// If, Loop and Scan. What is known on import is decided then, and the rest when the model runs.
#include <algorithm>
#include <ranges>
#include <utility>

#include "onnx/lower/subgraph.h"

namespace nybble::onnx {
namespace {

Value tensor_of(Graph& graph, const Binding& binding) {
  if (binding.tensor == kAbsent)
    fail(ErrorKind::Unsupported,
         "a sequence or an empty optional cannot pass here when the data decides what runs");
  return {graph, binding.tensor};
}

std::vector<Value> tensors_of(Graph& graph, const std::vector<Binding>& bindings) {
  std::vector<Value> values;
  for (const Binding& binding : bindings) values.push_back(tensor_of(graph, binding));
  return values;
}

bool is_true(Value condition) {
  const Tensor value = condition.constant("the condition");
  if (value.size() != 1) fail(ErrorKind::InvalidModel, "the condition has {} values", value.size());
  return value.integer(0) != 0;
}

void lower_if(Lowering& node) {
  node.ignore({"then_branch", "else_branch"});  // One may never be taken.
  const Value condition = node.input(0);
  auto name_of_branch = [](bool taken) { return taken ? "then_branch" : "else_branch"; };
  auto choose = [&] {
    const std::vector<Binding> results = node.call(name_of_branch(is_true(condition)), {});
    for (size_t i = 0; i < results.size(); ++i) node.bind(i, results[i]);
  };
  auto keep_both = [&] {
    const std::vector<Value> results = add_branches(node, condition, [&](Subgraph& body, bool taken) {
      return tensors_of(body.graph(), node.call(name_of_branch(taken), {}, &body));
    });
    for (size_t i = 0; i < results.size(); ++i) node.output(i, results[i]);
  };
  if (condition.is_constant()) return choose();
  if (!choose_tables(node)) first_that_works(keep_both, choose);
}

size_t carried_count(const Lowering& loop) { return std::max<size_t>(loop.input_count(), 2) - 2; }

Value first_condition(const Lowering& loop) {
  return loop.has(1) ? loop.input(1) : Value(loop.graph(), add_scalar(loop.graph(), DType::Bool, 1));
}

std::vector<Binding> call_body(const Lowering& loop, std::vector<Binding> arguments, Subgraph* body) {
  // The step's number and the condition are scalars, or vectors of one, as the body declares.
  const Attribute* attribute = loop.attribute("body");
  for (size_t i = 0; i < 2 && attribute != nullptr && attribute->graph && i < attribute->graph->inputs.size();
       ++i) {
    const Value given = tensor_of(body != nullptr ? body->graph() : loop.graph(), arguments[i]);
    if (const auto& shape = attribute->graph->inputs[i].shape)
      arguments[i] = {given.reshape(Dims(shape->size(), 1)).id()};
  }
  std::vector<Binding> results = loop.call("body", arguments, body);
  if (results.size() <= std::max(carried_count(loop), loop.output_count()))
    fail(ErrorKind::InvalidModel, "the body has too few outputs");
  return results;
}

// Unless it `must`, it gives up on a loop that is long or that constants do not decide.
bool unroll_loop(Lowering& node, bool must) {
  Graph& graph = node.graph();
  if (!must && node.has(0) && !node.input(0).is_constant()) return false;
  const int64_t limit = node.has(0) ? node.constant_integer(0) : INT64_MAX;
  // Trying would multiply with the nesting. A huge limit stands for none, and constants may end such a loop.
  if (!must && limit > kFewSteps && limit < INT32_MAX) return false;
  const size_t carried = carried_count(node);
  std::vector<Binding> arguments = {{}, {first_condition(node).id()}};
  for (size_t i = 0; i < carried; ++i) arguments.push_back(node.binding(2 + i));
  std::vector<std::vector<Value>> stacks;
  for (int64_t step = 0; step < limit; ++step) {
    const Value condition = tensor_of(graph, arguments[1]);
    if (!must && (step == kFewSteps || !condition.is_constant())) return false;
    if (!is_true(condition)) break;
    if (step == kMaxUnrolledSteps) fail(ErrorKind::Unsupported, "cannot unroll over {} steps", step);
    arguments[0] = {size_scalar(graph, step).id()};
    const std::vector<Binding> results = call_body(node, arguments, nullptr);
    std::copy_n(results.begin(), 1 + carried, arguments.begin() + 1);
    stacks.resize(results.size() - 1 - carried);
    for (size_t i = 0; i < stacks.size(); ++i)
      stacks[i].push_back(tensor_of(graph, results[1 + carried + i]));
  }
  if (stacks.empty() && node.output_count() > carried) return false;
  for (size_t i = 0; i < carried; ++i) node.bind(i, arguments[2 + i]);
  for (size_t i = 0; i < stacks.size(); ++i) node.output(carried + i, stack(stacks[i], 0));
  return true;
}

// Whether carried value `i` is a list that starts empty, to which each step adds one tensor unseen.
bool is_only_appended_to(const Lowering& loop, size_t i) {
  const Attribute* attribute = loop.attribute("body");
  const auto initial = loop.binding(2 + i).sequence;
  if (!initial || !initial->empty() || attribute == nullptr || !attribute->graph) return false;
  const GraphProto& body = *attribute->graph;
  if (body.inputs.size() <= 2 + i || body.outputs.size() <= 1 + i) return false;
  const std::string& before = body.inputs[2 + i].name;
  const std::string& after = body.outputs[1 + i].name;
  auto appends = [&](const NodeProto& node) {
    return node.op_type == "SequenceInsert" && node.inputs.size() == 2 && node.inputs[0] == before &&
           node.outputs == std::vector{after};
  };
  std::vector<std::string_view> reads;
  for (const NodeProto& node : body.nodes) collect_reads(node, reads);
  for (const ValueInfo& output : body.outputs) reads.push_back(output.name);
  return std::ranges::any_of(body.nodes, appends) && std::ranges::count(reads, before) == 1 &&
         std::ranges::count(reads, after) == 1;
}

// Whether the body gives carried value `i` back as it is, as tf2onnx's loops do with their weights.
bool is_handed_on(const Lowering& loop, size_t i) {
  const Attribute* attribute = loop.attribute("body");
  if (attribute == nullptr || !attribute->graph) return false;
  const GraphProto& body = *attribute->graph;
  if (body.inputs.size() <= 2 + i || body.outputs.size() <= 1 + i) return false;
  std::string name = body.outputs[1 + i].name;
  for (const NodeProto& node : body.nodes | std::views::reverse) {
    if (node.op_type == "Identity" && node.domain.empty() && node.inputs.size() == 1 &&
        node.outputs == std::vector{name})
      name = node.inputs[0];
  }
  return name == body.inputs[2 + i].name;
}

Value appended_piece(const Subgraph& body, const Binding& list) {
  const Value piece = list.sequence.value().at(0);
  if (!std::ranges::all_of(piece.dims(), [&](const Dim& size) { return body.outer_size(size).has_value(); }))
    fail(ErrorKind::Unsupported, "the tensors that the loop lists may differ in shape");
  return piece;
}

// A list that is only appended to is stacked, like the body's last outputs, and not carried. Nor is
// what the body hands on: it reads that from outside, so that constant weights can be packed.
void keep_loop(Lowering& node) {
  Graph& graph = node.graph();
  Iteration loop{node.has(0) ? node.input(0) : size_scalar(graph, INT64_MAX), {first_condition(node)}};
  std::vector<size_t> order, lists, unchanged;  // The first has the node's outputs, as add_loop gives them.
  for (size_t i = 0; i < carried_count(node); ++i)
    (is_handed_on(node, i) ? unchanged : is_only_appended_to(node, i) ? lists : order).push_back(i);
  for (size_t i : order) loop.carried.push_back(tensor_of(graph, node.binding(2 + i)));
  const size_t carried = order.size();
  order.insert(order.end(), lists.begin(), lists.end());
  for (size_t i = carried_count(node); i < node.output_count(); ++i) order.push_back(i);
  auto is_list = [&](size_t k) { return k >= carried && k < carried + lists.size(); };

  const std::vector<Value> results =
      add_loop(node, loop, [&](Subgraph* body, Value number, const std::vector<Value>& values) {
        std::vector<Binding> arguments = {{number.id()}, {values[0].id()}};
        arguments.resize(2 + carried_count(node), {.sequence = std::vector<Value>()});
        for (size_t k = 0; k < carried; ++k) arguments[2 + order[k]] = {values[1 + k].id()};
        for (const size_t i : unchanged) arguments[2 + i] = body->capture(node.binding(2 + i), "");
        const std::vector<Binding> outputs = call_body(node, arguments, body);
        std::vector<Value> next = {tensor_of(body->graph(), outputs[0]).reshape(values[0].dims())};
        // The body's condition counts even without a first one, as in ONNX Runtime and ONNX's reference.
        const bool stays_true = next[0].is_constant() ? is_true(next[0]) : next[0].id() == values[0].id();
        loop.stops_early = node.has(1) || !stays_true;
        if (!node.has(0) && !loop.stops_early) fail(ErrorKind::InvalidModel, "the loop has no way to end");
        for (size_t k = 0; k < order.size(); ++k) {
          const Binding& output = outputs[1 + order[k]];
          next.push_back(is_list(k) ? appended_piece(*body, output) : tensor_of(body->graph(), output));
        }
        return next;
      });
  for (const size_t i : unchanged) node.bind(i, node.binding(2 + i));
  for (size_t k = 0; k < order.size(); ++k) {
    const NodeId result = results[1 + k].id();
    node.bind(order[k], is_list(k) ? Binding{.stacked = result} : Binding{result});
  }
}

void lower_loop(Lowering& node) {
  node.ignore({"body"});  // It may never run.
  if (node.has(1) && product(node.input(1).dims()) != 1)
    fail(ErrorKind::InvalidModel, "the condition must hold one value");
  if (unroll_loop(node, false)) return;
  first_that_works([&] { keep_loop(node); },
                   [&] {
                     if (!unroll_loop(node, true)) fail(ErrorKind::Unsupported, "the loop runs no step");
                   });
}

void lower_scan(Lowering& node) {
  if (node.opset() < 9) return lower_batched_scan(node);
  node.ignore({"scan_output_axes", "scan_output_directions"});  // There may be no such output.
  const int64_t count = node.integer("num_scan_inputs");
  if (count < 1 || std::cmp_greater(count, node.input_count()))
    fail(ErrorKind::InvalidModel, "num_scan_inputs is {}", count);
  auto entry = [&](const char* attribute, size_t i) {
    const Shape values = node.integers(attribute);
    return i < values.size() ? values[i] : 0;
  };
  std::vector<Value> carried, scanned;
  for (const Value& x : node.inputs()) {
    if (carried.size() + count < node.input_count()) {
      carried.push_back(x);
    } else {
      const Value along = x.move_axis(checked_axis(entry("scan_input_axes", scanned.size()), x.rank()), 0);
      scanned.push_back(entry("scan_input_directions", scanned.size()) != 0 ? along.reversed(0) : along);
    }
  }
  const std::vector<Value> results =
      add_scan(node, carried, scanned, [&](Subgraph* body, Value number, const std::vector<Value>& values) {
        std::vector<Binding> arguments;
        for (const Value& value : values) arguments.push_back({value.id()});
        return tensors_of(number.graph(), node.call("body", arguments, body));
      });
  if (results.size() < node.output_count()) fail(ErrorKind::InvalidModel, "the body has too few outputs");
  for (size_t i = 0; i < carried.size(); ++i) node.output(i, results[i]);
  for (size_t i = 0; carried.size() + i < results.size(); ++i) {
    const Value y = results[carried.size() + i];
    node.output(carried.size() + i, (entry("scan_output_directions", i) != 0 ? y.reversed(0) : y)
                                        .move_axis(0, checked_axis(entry("scan_output_axes", i), y.rank())));
  }
}

}  // namespace

void add_control_lowerings(Lowerings& table) {
  table["If"] = lower_if;
  table["Loop"] = lower_loop;
  table["Scan"] = lower_scan;
}

}  // namespace nybble::onnx
