// Builds Control nodes, and works out the types of their results.
#include <algorithm>

#include "onnx/lower/subgraph.h"

namespace nybble::onnx {
namespace {

// Sizes are those of the outer graph, or absent where only running tells.
struct ResultType {
  DType dtype;
  std::vector<std::optional<Dim>> sizes;

  static ResultType of(Value outer) { return {outer.dtype(), {outer.dims().begin(), outer.dims().end()}}; }

  static ResultType of(const Subgraph& body, Value inner) {
    ResultType type{inner.dtype()};
    for (const Dim& size : inner.dims()) type.sizes.push_back(body.outer_size(size));
    return type;
  }

  // Forgets the sizes in which `other` differs, and tells whether there were any.
  bool widen(const ResultType& other, const std::string& subject) {
    if (dtype != other.dtype)
      fail(ErrorKind::InvalidModel, "{} is both {} and {}", subject, name_of(dtype), name_of(other.dtype));
    if (sizes.size() != other.sizes.size())
      fail(ErrorKind::Unsupported, "{} has rank {} or {}, as the data decides", subject, sizes.size(),
           other.sizes.size());
    const auto before = sizes;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] != other.sizes[axis]) sizes[axis].reset();
    }
    return sizes != before;
  }
};

std::vector<Value> add_control(Graph& graph, Routine routine, const std::vector<NodeId>& operands,
                               const std::vector<ResultType>& types) {
  int64_t length = 0;
  for (const ResultType& type : types) length += std::ssize(type.sizes);
  const NodeId control =
      graph.add(Control{std::make_shared<const Routine>(std::move(routine)), length}, operands);
  std::vector<Value> results;
  for (int64_t position = 0; const ResultType& type : types) {
    ControlResult result{{type.dtype, {}}, static_cast<int>(results.size())};
    for (const std::optional<Dim>& size : type.sizes) {
      result.type.dims.push_back(size ? *size : max(graph.element_as_dim(control, position), 0));
      ++position;
    }
    results.emplace_back(graph, graph.add(std::move(result), {control}));
  }
  return results;
}

void require_carried(const std::vector<Value>& results, const std::vector<Value>& carried) {
  if (results.size() < carried.size()) fail(ErrorKind::InvalidModel, "the body has too few outputs");
}

std::vector<Value> unroll_scan(std::vector<Value> carried, const std::vector<Value>& scanned,
                               const StepFunction& step) {
  Graph& graph = scanned[0].graph();
  const int64_t length = fixed(graph, scanned[0].dims()[0], "the number of steps");
  if (length < 1 || length > kMaxUnrolledSteps)
    fail(ErrorKind::Unsupported, "cannot unroll {} steps", length);
  std::vector<std::vector<Value>> stacks;
  for (int64_t number = 0; number < length; ++number) {
    std::vector<Value> arguments = carried;
    for (const Value& x : scanned) arguments.push_back(x.pick(0, number));
    const std::vector<Value> results = step(nullptr, size_scalar(graph, number), arguments);
    require_carried(results, carried);
    std::copy_n(results.begin(), carried.size(), carried.begin());
    stacks.resize(results.size() - carried.size());
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(results[carried.size() + i]);
  }
  for (const std::vector<Value>& pieces : stacks) carried.push_back(stack(pieces, 0));
  return carried;
}

}  // namespace

std::vector<Value> add_branches(const Lowering& node, Value condition,
                                const std::function<std::vector<Value>(Subgraph&, bool)>& branch) {
  std::vector<NodeId> operands = {condition.reshape({}).cast(DType::Bool).id()};
  Routine routine{Routine::Kind::Branch};
  std::vector<ResultType> types;
  for (const bool taken : {false, true}) {
    Subgraph body(node, operands);
    const std::vector<Value> results = body.build([&] { return branch(body, taken); });
    if (taken && results.size() != types.size())
      fail(ErrorKind::InvalidModel, "the branches have {} and {} outputs", results.size(), types.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (!taken) types.push_back(ResultType::of(body, results[i]));
      types[i].widen(ResultType::of(body, results[i]), text("output {}", i));
    }
    routine.bodies.push_back(body.finish(results));
  }
  return add_control(node.graph(), std::move(routine), operands, types);
}

// The carried values are first taken to keep their shapes. While some do not, the body is built again.
std::vector<Value> add_loop(const Lowering& node, const Iteration& loop, const StepFunction& step) {
  const Value limit = loop.limit.reshape({}).cast(DType::I64);
  std::vector<ResultType> types;
  for (const Value& x : loop.carried) types.push_back(ResultType::of(x));
  while (true) {
    std::vector<NodeId> operands = {limit.id()};
    Subgraph body(node, operands);
    const Value number = body.add_argument(0, "the step's number", DType::I64, {});
    std::vector<Value> arguments;
    auto add_argument = [&](Value x, const char* kind, const ResultType& type) {
      const int slot = static_cast<int>(operands.size());
      arguments.push_back(body.add_argument(slot, text("{} value {}", kind, slot), type.dtype, type.sizes));
      operands.push_back(x.id());
    };
    for (size_t i = 0; i < types.size(); ++i) add_argument(loop.carried[i], "carried", types[i]);
    for (const Value& x : loop.scanned)
      add_argument(x, "scanned", {x.dtype(), {x.dims().begin() + 1, x.dims().end()}});
    const std::vector<Value> results = body.build([&] { return step(&body, number, arguments); });
    require_carried(results, loop.carried);

    bool widened = false;
    for (size_t i = 0; i < types.size(); ++i)
      widened |= types[i].widen(ResultType::of(body, results[i]), text("carried value {}", i + 1));
    if (widened) continue;
    std::optional<Dim> steps;
    if (const auto* sizes = node.graph()[limit.id()].as<ShapeValue>(); sizes != nullptr && !loop.stops_early)
      steps = max(sizes->values[0], 0);
    for (const Value& piece : std::span(results).subspan(types.size())) {
      types.push_back(ResultType::of(body, piece));
      types.back().sizes.insert(types.back().sizes.begin(), steps);
    }
    Routine routine{Routine::Kind::Loop,
                    {},
                    static_cast<int>(loop.carried.size()),
                    static_cast<int>(loop.scanned.size()),
                    loop.stops_early};
    routine.bodies.push_back(body.finish(results));
    return add_control(node.graph(), std::move(routine), operands, types);
  }
}

std::vector<Value> add_scan(const Lowering& node, std::vector<Value> carried,
                            const std::vector<Value>& scanned, const StepFunction& step) {
  const Dim length = scanned[0].dims()[0];
  for (const Value& x : scanned)
    node.graph().require(Condition::Kind::Equal, length, x.dims()[0], "the lengths of the scanned inputs");
  if (length.known() > 0 && length.known() <= kFewSteps) return unroll_scan(carried, scanned, step);
  std::vector<Value> results;
  first_that_works(
      [&] { results = add_loop(node, {size_scalar(node.graph(), length), carried, scanned}, step); },
      [&] { results = unroll_scan(carried, scanned, step); });
  return results;
}

}  // namespace nybble::onnx
