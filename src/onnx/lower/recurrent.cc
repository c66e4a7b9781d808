// Recurrent layers, unrolled: the model is compiled for each length of sequence.
#include <algorithm>
#include <cctype>
#include <cmath>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

using enum Opcode;

constexpr int64_t kMaxSteps = 10000;

int64_t step_count(Value x, int axis) {
  const int64_t steps = fixed(x.graph(), x.dims()[axis], "the length of the sequence");
  if (steps < 1 || steps > kMaxSteps)
    fail(ErrorKind::Unsupported, "the sequence has {} steps, but may have 1 to {}", steps, kMaxSteps);
  return steps;
}

Value times_transposed(Value x, Value weights) {
  return matrix_product(x, weights, {.transposed_weights = true});
}

struct State {
  Value hidden, cell;
};

// One direction of RNN, GRU or LSTM.
class Layer {
 public:
  Layer(const Lowering& node, int direction, const std::vector<std::string>& default_activations)
      : node_(node),
        direction_(direction),
        recurrence_(parameter(2, 3)),
        size_(recurrence_.dims()[1]),
        activations_(default_activations) {
    const Attribute* given = node.attribute("activations");
    for (size_t i = 0, at = direction * activations_.size();
         given != nullptr && i < activations_.size() && at < given->strings.size(); ++i) {
      activations_[i] = given->strings[at++];
    }
  }

  Value parameter(size_t i, int rank) const {
    return node_.input_of_rank(i, rank).pick(0, direction_).widened();
  }
  const Dim& size() const { return size_; }

  // Half 0 is the input's, half 1 the recurrence's.
  Value with_bias(Value x, int half) const {
    const Dim& width = recurrence_.dims()[0];
    return node_.has(3) ? x + parameter(3, 2).slice(0, width * half, width) : x;
  }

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
          0, node_.has(7) ? gate(gates, index) + gate(parameter(7, 2), index) * cell : gate(gates, index));
    };
    const Value input = opening(0, state.cell);
    const Value forget = node_.flag("input_forget") ? input.scalar(1) - input : opening(2, state.cell);
    const Value cell = forget * state.cell + input * activate(1, gate(gates, 3));
    return {opening(1, cell) * activate(2, cell, false), cell};
  }

 private:
  Value recur(Value hidden) const { return with_bias(times_transposed(hidden, recurrence_), 1); }
  Value gate(Value all, int index) const { return all.slice(all.rank() - 1, size_ * index, size_); }

  Value activate(size_t index, Value x, bool clips = true) const {
    if (const float limit = node_.real("clip", 0); clips && limit > 0) x = clamp(x, -limit, limit);
    std::string name = activations_[index];
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (name == "relu") return x.apply(Max, 0);
    if (name != "tanh" && name != "sigmoid")
      fail(ErrorKind::Unsupported, "the activation {} is not supported", activations_[index]);
    return x.apply(name == "tanh" ? Tanh : Sigmoid);
  }

  const Lowering& node_;
  int direction_;
  Value recurrence_;
  Dim size_;
  std::vector<std::string> activations_;
};

void lower_recurrent(Lowering& node, State (Layer::*step)(Value, const State&) const,
                     const std::vector<std::string>& activations) {
  const bool batch_first = node.flag("layout");
  auto time_first = [&](Value x) { return batch_first ? x.transpose({1, 0, 2}) : x; };
  const DType dtype = node.float_input(0).dtype();
  const Value x = time_first(node.input_of_rank(0, 3)).widened();
  const int64_t steps = step_count(x, 0);
  const std::string direction = node.string("direction", "forward");
  std::vector<Value> sequences, hiddens, cells;
  for (int d = 0; d < (direction == "bidirectional" ? 2 : 1); ++d) {
    const Layer layer(node, d, activations);
    const Value projected = layer.with_bias(times_transposed(x, layer.parameter(1, 3)), 0);
    const Value zero = zeros(node.graph(), x.dtype(), {x.dims()[1], layer.size()});
    auto initial = [&](size_t i) {
      return node.has(i) ? time_first(node.input_of_rank(i, 3)).pick(0, d).widened() : zero;
    };
    State state{initial(5), initial(6)};
    std::vector<Value> outputs(steps, zero);
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t time = d == 1 || direction == "reverse" ? steps - 1 - i : i;
      const State next = (layer.*step)(projected.pick(0, time), state);
      auto unless_ended = [&](Value fresh, Value old) {
        return node.has(4)
                   ? select(node.input(4).scalar(static_cast<double>(time)) < node.input(4).along_axis(0, 2),
                            fresh, old)
                   : fresh;
      };
      outputs[time] = unless_ended(next.hidden, zero);
      state = {unless_ended(next.hidden, state.hidden), unless_ended(next.cell, state.cell)};
    }
    sequences.push_back(stack(outputs, batch_first ? 1 : 0));
    hiddens.push_back(state.hidden);
    cells.push_back(state.cell);
  }
  node.output(0, stack(sequences, batch_first ? 2 : 1).cast(dtype));
  node.output(1, stack(hiddens, batch_first ? 1 : 0).cast(dtype));
  node.output(2, stack(cells, batch_first ? 1 : 0).cast(dtype));
}

void lower_linear_attention(Lowering& node) {
  const int64_t heads = node.integer("kv_num_heads");
  const int64_t group = *floor_div(Dim(node.integer("q_num_heads")), heads).known();
  const Value query = node.input_of_rank(0, 3);
  const Dim& batch = query.dims()[0];
  // One step of input `i`, as `rows` rows for each head.
  auto at = [&](size_t i, int64_t time, int64_t rows = 1) {
    const Value x = node.input_of_rank(i, 3).cast(DType::F32).pick(1, time);
    return x.dims()[1] == 1 ? x.reshape({batch, 1, 1, 1})
                            : x.reshape({batch, heads, rows, floor_div(x.dims()[1], Dim(heads) * rows)});
  };
  const std::string rule = node.string("update_rule", "gated_delta");
  const int64_t depth = fixed(node.graph(), at(1, 0).dims()[3], "the size of a head");
  const float scale = node.real("scale", 0);
  Value state = node.has(3) ? node.input_of_rank(3, 4).cast(DType::F32)
                            : zeros(node.graph(), DType::F32, {batch, heads, depth, at(2, 0).dims()[3]});
  std::vector<Value> outputs;
  for (int64_t time = 0, steps = step_count(query, 1); time < steps; ++time) {
    Value value = at(2, time);
    if (rule.starts_with("gated")) state = state * at(4, time).apply(Exp).move_axis(3, 2);
    if (rule.ends_with("delta")) value = at(5, time) * (value - matrix_product(at(1, time), state));
    state = state + at(1, time).move_axis(3, 2) * value;
    outputs.push_back(
        (matrix_product(at(0, time, group), state) * (scale != 0 ? scale : 1 / std::sqrt(depth))).flatten(1));
  }
  node.output(0, stack(outputs, 1).cast(query.dtype()));
  node.output(1, state.cast(node.input(node.has(3) ? 3 : 0).dtype()));
}

}  // namespace

void add_recurrent_lowerings(Lowerings& table) {
  table["RNN"] = [](Lowering& node) { lower_recurrent(node, &Layer::plain, {"Tanh"}); };
  table["GRU"] = [](Lowering& node) { lower_recurrent(node, &Layer::gated, {"Sigmoid", "Tanh"}); };
  table["LSTM"] = [](Lowering& node) {
    lower_recurrent(node, &Layer::long_short_term, {"Sigmoid", "Tanh", "Tanh"});
  };
  table["LinearAttention"] = lower_linear_attention;
}

}  // namespace nybble::onnx
