// Recurrent layers, as scans whose input products are taken for all steps at once.
#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/lower/activation.h"
#include "onnx/lower/subgraph.h"

namespace nybble::onnx {
namespace {

Value times_transposed(Value x, Value weights) {
  return matrix_product(x, weights, {.transposed_weights = true});
}

struct State {
  Value hidden, cell;
};

Value parameter(const Lowering& node, size_t i, int rank, int direction) {
  node.float_input(i);
  return node.input_of_rank(i, rank).pick(0, direction).widened();
}

// Those of one direction. Each takes the next alpha, and the next beta, if it has a use for one.
std::vector<NamedActivation> activations_of(const Lowering& node, size_t direction,
                                            const std::vector<std::string>& defaults) {
  const std::vector<std::string> names = node.strings("activations");
  std::array<std::vector<float>, 2> unused = {node.reals("activation_alpha"), node.reals("activation_beta")};
  std::vector<NamedActivation> all;
  for (size_t i = 0; i < (direction + 1) * defaults.size(); ++i) {
    if (!names.empty() && i >= names.size()) fail(ErrorKind::InvalidModel, "too few activations are given");
    NamedActivation& added =
        all.emplace_back(activation_named(names.empty() ? defaults[i % defaults.size()] : names[i]));
    for (size_t k = 0; k < added.parameters.size(); ++k) {
      if (unused[k].empty()) continue;
      added.parameters[k] = unused[k].front();
      unused[k].erase(unused[k].begin());
    }
  }
  return {all.end() - std::ssize(defaults), all.end()};
}

// One step in one direction of RNN, GRU or LSTM.
class Layer {
 public:
  Layer(const Lowering& node, int direction, const std::vector<std::string>& default_activations,
        Subgraph* body)
      : node_(node),
        direction_(direction),
        body_(body),
        recurrence_(weights(2, 3)),
        size_(recurrence_.dims()[1]),
        activations_(activations_of(node, direction, default_activations)) {}

  State plain(Value x, const State& state) const {
    return {activate(0, x + recur(state.hidden)), state.cell};
  }

  State gated(Value x, const State& state) const {
    const Value recurred = recur(state.hidden);
    const Value update = activate(0, gate(x, 0) + gate(recurred, 0));
    const Value reset = activate(0, gate(x, 1) + gate(recurred, 1));
    const Value memory =
        node_.flag("linear_before_reset") ? reset * gate(recurred, 2) : gate(recur(reset * state.hidden), 2);
    return {(update.scalar(1) - update) * activate(1, gate(x, 2) + memory) + update * state.hidden,
            state.cell};
  }

  State long_short_term(Value x, const State& state) const {
    const Value gates = x + recur(state.hidden);
    auto opening = [&](int index, Value cell) {
      return activate(
          0, node_.has(7) ? gate(gates, index) + gate(weights(7, 2), index) * cell : gate(gates, index));
    };
    const Value input = opening(0, state.cell);
    const Value forget = node_.flag("input_forget") ? input.scalar(1) - input : opening(2, state.cell);
    const Value cell = forget * state.cell + input * activate(1, gate(gates, 3));
    return {opening(1, cell) * activate(2, cell, false), cell};
  }

 private:
  Value weights(size_t i, int rank) const { return seen_from(body_, parameter(node_, i, rank, direction_)); }

  // The recurrence's bias follows the input's.
  Value recur(Value hidden) const {
    const Value product = times_transposed(hidden, recurrence_);
    const Dim& width = recurrence_.dims()[0];
    return node_.has(3) ? product + weights(3, 2).slice(0, width, width) : product;
  }

  Value gate(Value all, int index) const { return all.slice(all.rank() - 1, size_ * index, size_); }

  Value activate(size_t index, Value x, bool clips = true) const {
    if (const float limit = node_.real("clip", 0); clips && limit > 0) x = clamp(x, -limit, limit);
    return activations_[index](x);
  }

  const Lowering& node_;
  int direction_;
  Subgraph* body_;
  Value recurrence_;
  Dim size_;
  std::vector<NamedActivation> activations_;
};

struct Kind {
  State (Layer::*step)(Value, const State&) const;
  Recurrence whole;
  std::vector<std::string> activations;

  bool has_cell() const { return step == &Layer::long_short_term; }
};

bool fits_recurrence(const Lowering& node, const Kind& kind, int direction, Value projected) {
  constexpr int64_t kFewSteps = 2;  // So few are spelled out, and their products take the whole device.
  const int64_t width = projected.dims()[2].known().value_or(0);
  return node.has_recurrence() && projected.dtype() == DType::F32 &&
         projected.dims()[0].known().value_or(kFewSteps + 1) > kFewSteps && width > 0 &&
         width <= Recurrence::kLargestSize * kind.whole.gates() && node.real("clip", 0) <= 0 &&
         std::ranges::equal(activations_of(node, direction, kind.activations), kind.activations, {},
                            &NamedActivation::name,
                            [](const std::string& name) { return activation_named(name).name; }) &&
         (kind.whole.cell != RecurrentCell::Gated || node.flag("linear_before_reset")) &&
         (!kind.has_cell() || (!node.has(7) && !node.flag("input_forget")));
}

// Takes and gives what the scan in run_direction does.
std::vector<Value> add_recurrence(const Lowering& node, const Kind& kind, int direction,
                                  const std::vector<Value>& carried, const std::vector<Value>& scanned) {
  const Dims dims = scanned[0].dims();
  const bool has_lengths = scanned.size() > 1;
  const std::vector<NodeId> operands = {
      scanned[0].id(),
      parameter(node, 2, 3, direction).transpose({1, 0}).id(),
      node.has(3) ? parameter(node, 3, 2, direction).slice(0, dims[2], dims[2]).id() : kAbsent,
      carried.front().id(),
      carried.back().id(),
      has_lengths ? scanned[1].cast(DType::F32).reshape({dims[0], dims[1]}).id() : kAbsent};
  const Value states(node.graph(), node.graph().add(kind.whole, operands));
  const Value all = states.slice(0, 2, dims[0]);
  std::vector<Value> results = {states.slice(0, dims[0] + 1, 1).reshape(carried[0].dims())};
  if (kind.has_cell()) results.push_back(states.pick(0, 0));
  results.push_back(has_lengths ? select(scanned[1], all, all.scalar(0)) : all);
  return results;
}

// Gives the last hidden state, the last cell, and every step's hidden state. All are time-first.
std::vector<Value> run_direction(const Lowering& node, const Kind& kind, int direction, bool backwards,
                                 Value x, const State& initial) {
  auto in_order = [&](Value all) { return backwards ? all.reversed(0) : all; };
  Value projected = times_transposed(in_order(x), parameter(node, 1, 3, direction));
  if (node.has(3)) projected = projected + parameter(node, 3, 2, direction).slice(0, 0, projected.dims()[2]);
  std::vector<Value> scanned = {projected};
  const bool has_cell = kind.has_cell();
  std::vector<Value> carried = {initial.hidden};
  if (has_cell) carried.push_back(initial.cell);
  if (node.has(4)) {
    const Value given = node.input(4).cast(DType::I64).reshape({x.dims()[1], 1});
    const Value lengths =
        checked(given, (given < 0).apply(Or, size_scalar(node.graph(), x.dims()[0]) < given),
                "a sequence's length is out of range");
    scanned.push_back(in_order(iota(node.graph(), x.dims()[0])).along_axis(0, 3) < lengths);
    for (Value& state : carried) state = select(lengths < 1, state.scalar(0), state);  // As in ONNX Runtime.
  }
  auto step = [&](Subgraph* body, Value, const std::vector<Value>& values) {
    const State state{values[0], values[has_cell ? 1 : 0]};
    const State next =
        (Layer(node, direction, kind.activations, body).*kind.step)(values[carried.size()], state);
    auto unless_ended = [&](Value fresh, Value old) {
      return node.has(4) ? select(values.back(), fresh, old) : fresh;
    };
    std::vector<Value> outputs = {unless_ended(next.hidden, state.hidden)};
    if (has_cell) outputs.push_back(unless_ended(next.cell, state.cell));
    outputs.push_back(unless_ended(next.hidden, next.hidden.scalar(0)));
    return outputs;
  };
  const std::vector<Value> results = fits_recurrence(node, kind, direction, projected)
                                         ? add_recurrence(node, kind, direction, carried, scanned)
                                         : add_scan(node, carried, scanned, step);
  return {results[0], results[carried.size() - 1], in_order(results.back())};
}

void lower_recurrent(Lowering& node, const Kind& kind) {
  const bool batch_first = node.flag("layout");
  auto time_first = [&](Value x) { return batch_first ? x.transpose({1, 0, 2}) : x; };
  const DType dtype = node.float_input(0).dtype();
  const Value x = time_first(node.input_of_rank(0, 3)).widened();
  const std::string direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const Dims state_dims = {x.dims()[1], node.input_of_rank(2, 3).dims()[2]};
  if (node.attribute("hidden_size") != nullptr) {
    node.graph().require(Condition::Kind::Equal, node.integer("hidden_size"), state_dims[1],
                         "hidden_size and the size of the weights");
  }
  const Dim width = state_dims[1] * kind.whole.gates();
  auto require_shape = [&](size_t i, const Dims& dims) {
    for (int axis = 0; node.has(i) && axis < std::ssize(dims); ++axis) {
      node.graph().require(Condition::Kind::Equal,
                           node.input_of_rank(i, static_cast<int>(dims.size())).dims()[axis], dims[axis],
                           "the sizes that a weight has and that the layer needs");
    }
  };
  require_shape(1, {directions, width, x.dims()[2]});
  require_shape(2, {directions, width, state_dims[1]});
  require_shape(3, {directions, width * 2});
  if (kind.has_cell()) require_shape(7, {directions, state_dims[1] * 3});

  std::vector<Value> hiddens, cells, sequences;
  for (int d = 0; d < directions; ++d) {
    auto initial = [&](size_t i) {
      if (!node.has(i)) return zeros(node.graph(), x.dtype(), state_dims);
      const Value all =
          time_first(node.input_of_rank(i, 3)).reshape({directions, state_dims[0], state_dims[1]});
      return all.pick(0, d).widened();
    };
    const std::vector<Value> results = run_direction(node, kind, d, d == 1 || direction == "reverse", x,
                                                     {initial(5), initial(kind.has_cell() ? 6 : 5)});
    hiddens.push_back(results[0]);
    cells.push_back(results[1]);
    sequences.push_back(time_first(results[2]));
  }
  node.output(0, stack(sequences, batch_first ? 2 : 1).cast(dtype));
  node.output(1, stack(hiddens, batch_first ? 1 : 0).cast(dtype));
  if (kind.has_cell()) node.output(2, stack(cells, batch_first ? 1 : 0).cast(dtype));
}

}  // namespace

void add_recurrent_lowerings(Lowerings& table) {
  table["RNN"] = [](Lowering& node) {
    lower_recurrent(node, {&Layer::plain, {RecurrentCell::Plain}, {"Tanh"}});
  };
  table["GRU"] = [](Lowering& node) {
    lower_recurrent(node, {&Layer::gated, {RecurrentCell::Gated}, {"Sigmoid", "Tanh"}});
  };
  table["LSTM"] = [](Lowering& node) {
    lower_recurrent(node,
                    {&Layer::long_short_term, {RecurrentCell::LongShortTerm}, {"Sigmoid", "Tanh", "Tanh"}});
  };
}

}  // namespace nybble::onnx
