// The layers of hybrid language models that carry a state of fixed size, and the gates around them.
#include <cmath>

#include "onnx/lower/attention.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kLongestStateWindow = 8;

// With a window, the state's tensors hold that many of the latest states along a first axis.
int64_t state_window(const Lowering& node) {
  const int64_t window = node.integer("state_window", 0);
  if (window < 0 || window > kLongestStateWindow)
    fail(ErrorKind::InvalidModel, "state_window is {}, but must be from 0 to {}", window,
         kLongestStateWindow);
  return window;
}

Value latest_state(const Lowering& node, int rank, int64_t window) {
  const Value past = node.input_of_rank(3, rank + (window > 0 ? 1 : 0));
  if (window == 0) return past;
  node.graph().require(Condition::Kind::Equal, past.dims()[0], window, "the past states and state_window");
  return past.pick(0, window - 1);
}

Value softplus_of(const Lowering& node, Value x) { return node.lower_as("Softplus", {{x.id()}})[0]; }

// ---- Linear attention.

struct UpdateRule {
  explicit UpdateRule(const Lowering& node)
      : name(node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"})) {}

  bool decays() const { return name.starts_with("gated"); }
  bool corrects() const { return name.ends_with("delta"); }

  std::string name;
};

// LinearAttention's operands, but with the decay as a logarithm. Each gate has any shape of the right size.
struct Recurrent {
  Value q, k, v;
  std::optional<Value> state, log_decay, rate;
};

struct Recurred {
  Value states;  // [snapshots,B,H,D,E]
  Value y;       // [B,T,heads,E]
};

Recurred recur(const Lowering& node, const Recurrent& given, int64_t snapshots) {
  Graph& graph = node.graph();
  node.ignore({"chunk_size"});  // A hint for tuning.
  const Dims& v = given.v.dims();
  const Dim& depth = given.q.dims()[3];
  auto by_head = [&](Value gate) {
    graph.require(Condition::Kind::Equal, gate.dims()[0], v[0], "the batch sizes of a gate and the values");
    graph.require(Condition::Kind::Equal, gate.dims()[1], v[1], "the lengths of a gate and the values");
    const Dim columns = product(std::span(gate.dims()).subspan(2));
    return gate.cast(DType::F32).reshape({v[0], v[1], fixed(graph, columns, "the width of a gate")});
  };
  std::vector<NodeId> operands(kLinearOperandCount, kAbsent);
  operands[kLinearQ] = given.q.cast(DType::F32).id();
  operands[kLinearK] = given.k.cast(DType::F32).id();
  operands[kLinearV] = given.v.cast(DType::F32).id();
  if (given.state) operands[kLinearState] = given.state->cast(DType::F32).id();
  if (given.log_decay) {
    const int64_t heads = fixed(graph, v[2], "the number of heads");
    operands[kLinearDecay] = split_heads(by_head(*given.log_decay).apply(Exp), heads).id();
  }
  if (given.rate) operands[kLinearRate] = by_head(*given.rate).expand({v[0], v[1], v[2]}).id();
  const Value both(graph, graph.add(LinearAttention{scale_or_default(node, depth), snapshots}, operands));

  const Dims states = {snapshots == LinearAttention::kEveryToken ? max(v[1], 1) : snapshots, v[0], v[2],
                       depth, v[3]};
  const Dims y = {v[0], v[1], max(given.q.dims()[2], v[2]), v[3]};
  return {both.slice(0, 0, product(states)).reshape(states),
          both.slice(0, product(states), product(y)).reshape(y)};
}

void lower_linear_attention(Lowering& node, int64_t key_heads, int64_t value_heads, int64_t window) {
  const UpdateRule rule(node);
  Recurrent given{split_heads(node.float_input(0), node.integer("q_num_heads")),
                  split_heads(node.float_input(1), key_heads), split_heads(node.float_input(2), value_heads)};
  if (node.has(3)) given.state = latest_state(node, 4, window);
  if (rule.decays()) given.log_decay = node.input_of_rank(4, 3);
  if (rule.corrects()) given.rate = node.input_of_rank(5, 3);
  const auto [wide_states, y] =
      recur(node, given, node.wants(2) ? LinearAttention::kEveryToken : std::max<int64_t>(window, 1));
  const Value states = wide_states.cast(given.state.value_or(given.q).dtype());
  node.output(0, merge_heads(y).cast(given.q.dtype()));
  node.output(1, window > 0 ? states : states.pick(0, states.dims()[0] - 1));
  if (node.wants(2)) node.output(2, states.slice(0, 0, y.dims()[1]).move_axis(0, 1));
}

// Its kv_num_heads counts the states, and the keys may have fewer.
void lower_microsoft_linear_attention(Lowering& node) {
  const Dim depth = split_heads(node.float_input(0), node.integer("q_num_heads")).dims()[3];
  const Dim key_heads = floor_div(node.input_of_rank(1, 3).dims()[2], depth);
  for (const size_t gate : {4, 5}) node.ignore_input(gate);  // Where the rule has no use for it.
  lower_linear_attention(node, fixed(node.graph(), key_heads, "the number of key heads"),
                         node.integer("kv_num_heads"), state_window(node));
}

Value of_unit_length(Value x) {
  Graph& graph = x.graph();
  const double size = fixed(graph, x.dims().back(), "the size of a head");
  const Value wide = x.cast(DType::F32);
  const Value gain = wide.scalar(1 / std::sqrt(size)).expand({x.dims().back()});
  return {graph, graph.add(Norm{Normalization::Rms, static_cast<float>(1e-12 / size)},
                           {wide.id(), gain.id(), kAbsent})};
}

// From its projection [B,T,H,1 or D].
Value activated_decay(const Lowering& node, Value x) {
  const std::string kind = node.choice("gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
  const float lowest = node.real("gate_lower_bound", -5);
  if (kind == "none") return x;
  const Dim& heads = x.dims()[2];
  const Value bias = node.input(8).cast(DType::F32);
  const Value shifted = x.cast(DType::F32) + bias.reshape({heads, floor_div(product(bias.dims()), heads)});
  const Value rate = node.input(7).cast(DType::F32).reshape({heads, 1}).apply(Exp);
  if (kind == "sigmoid" || kind == "kda") return (shifted * rate).apply(Sigmoid) * lowest;
  return softplus_of(node, shifted) * rate.apply(Neg);
}

// For sequences of one length. Its states are transposed, and batch and tokens may share an axis.
void lower_gated_delta_net(Lowering& node) {
  if (node.has(3) || node.integer("state_update_capacity", 0) != 0)
    fail(ErrorKind::Unsupported, "cu_seqlens and state updates are not supported");
  const Value query = node.float_input(0, 2);
  const bool is_packed = !node.has(1);
  const int leading = query.rank() - (is_packed ? 1 : 2);
  if (leading < 1 || leading > 2)
    fail(ErrorKind::InvalidModel, "the query cannot have rank {}", query.rank());
  const Dim batch = leading == 2 ? query.dims()[0] : node.input_of_rank(6, 4).dims()[0];
  const Dim tokens = leading == 2 ? query.dims()[1] : floor_div(query.dims()[0], batch);
  auto by_sequence = [&](size_t i, int more_axes) {
    const Value x = node.input_of_rank(i, leading + more_axes);
    Dims dims = {batch, tokens};
    dims.insert(dims.end(), x.dims().begin() + leading, x.dims().end());
    return x.reshape(dims);
  };
  auto part = [&](size_t i) {
    if (!is_packed) return by_sequence(i, 2);
    const Value all = by_sequence(0, 1);
    const Dims& state = node.input_of_rank(6, 4).dims();
    const Dim keys = floor_div(all.dims()[2] - state[1] * state[2], 2);
    node.graph().require(Condition::Kind::AtMost, 1, keys, "the width of the packed keys");
    const Dim width = i < 2 ? keys : all.dims()[2] - keys * 2;
    const Dim& size = state[i < 2 ? 3 : 2];
    return all.slice(2, keys * static_cast<int64_t>(i), width)
        .reshape({batch, tokens, floor_div(width, size), size});
  };
  Recurrent given{part(0), part(1), part(2)};
  if (node.flag("qk_l2_norm")) {
    given.q = of_unit_length(given.q);
    given.k = of_unit_length(given.k);
  }
  if (node.has(6)) given.state = node.input_of_rank(6, 4).move_axis(3, 2);
  const UpdateRule rule(node);
  node.ignore({"gate_activation", "gate_lower_bound", "beta_activation"});  // Where there is no such gate.
  if (rule.decays()) {
    const bool is_scalar = node.input(4).rank() == leading + 1;
    given.log_decay = activated_decay(node, is_scalar ? by_sequence(4, 1).unsqueeze(3) : by_sequence(4, 2));
  }
  if (rule.corrects()) {
    given.rate = by_sequence(5, 1).cast(DType::F32);
    if (node.choice("beta_activation", {"none", "sigmoid"}) != "none")
      given.rate = given.rate->apply(Sigmoid);
  }
  const auto [states, y] = recur(node, given, 1);
  const Dims flat = {query.dims()[0], y.dims()[2], y.dims()[3]};
  node.output(0, (leading == 2 ? y : y.reshape(flat)).cast(query.dtype()));
  node.output(1, states.pick(0, 0).move_axis(3, 2));
}

// ---- The causal convolution.

// The history after each of the last `window` tokens of `whole` [B,C,history+tokens], or zeros.
Value latest_histories(Value whole, const Dim& history, int64_t window) {
  std::vector<Value> slots;
  for (int64_t age = window - 1; age >= 0; --age) {
    const Dim start = whole.dims()[2] - history - age;
    const Value slot = whole.slice(2, max(start, 0), history);
    slots.push_back(age == 0 ? slot : select(size_scalar(whole.graph(), start) < 1, slot.scalar(0), slot));
  }
  return stack(slots, 0);
}

void lower_causal_convolution(Lowering& node, bool is_channels_last, int64_t window) {
  Graph& graph = node.graph();
  const Value given = is_channels_last ? node.float_input(0, 3) : node.input_of_rank(0, 3);
  auto channels_first = [&](Value x) {
    if (!is_channels_last) return x;
    return x.reshape({x.dims()[0], x.dims()[1], product(std::span(x.dims()).subspan(2))}).move_axis(2, 1);
  };
  auto as_given = [&](Value x) {
    if (!is_channels_last) return x;
    x = x.move_axis(x.rank() - 2, x.rank() - 1);
    Dims dims(x.dims().begin(), x.dims().end() - 1);
    dims.insert(dims.end(), given.dims().begin() + 2, given.dims().end());
    return x.reshape(dims);
  };
  const Value x = channels_first(given);
  const Value weights = node.input_of_rank(1, 3);
  const int64_t dilation = node.integer("dilation", 1);
  const int64_t size = fixed(graph, weights.dims()[2], "the kernel's size");
  if (size < 1 || dilation < 1)
    fail(ErrorKind::InvalidModel, "the kernel's size and dilation must be positive");
  graph.require(Condition::Kind::Equal, weights.dims()[0], x.dims()[1], "the channels of weights and input");
  const Dim history = Dim(size - 1) * dilation;
  const Dim& tokens = x.dims()[2];
  const Value past = node.has(3) ? channels_first(latest_state(node, given.rank(), window))
                                 : zeros(graph, x.dtype(), {x.dims()[0], x.dims()[1], history});
  graph.require(Condition::Kind::Equal, past.dims()[2], history, "the past's length and the kernel's reach");
  // A convolution needs one output at least.
  const Value spare = zeros(graph, x.dtype(), {x.dims()[0], x.dims()[1], max(tokens, 1) - tokens});
  const Value whole = concat({past, x, spare}, 2);

  const std::vector<Attribute> attributes = {
      {.name = "group", .integers = {fixed(graph, x.dims()[1], "the number of channels")}},
      {.name = "dilations", .integers = {size > 1 ? dilation : 1}}};
  Value y = node.lower_as("Conv", {{whole.widened().id()}, {weights.id()}, node.binding(2)}, attributes)[0];
  if (node.choice("activation", {"none", "silu", "swish"}) != "none") y = y.apply(Silu);
  node.output(0, as_given(y.slice(2, 0, tokens)).cast(x.dtype()));
  node.output(1,
              as_given(window == 0 ? whole.slice(2, tokens, history)
                                   : latest_histories(whole.slice(2, 0, history + tokens), history, window)));
}

// ---- Gates.

void lower_linear_attention_gate(Lowering& node) {
  const Value a = node.float_input(0, 1);
  const Value shifted = a.cast(DType::F32) + node.input_of_rank(1, 1);
  node.output(0, (softplus_of(node, shifted) * node.input_of_rank(2, 1)).cast(a.dtype()));
  if (node.has(3) || node.wants(1)) node.output(1, node.input(3).widened().apply(Sigmoid).cast(a.dtype()));
}

void lower_gated_rms_norm(Lowering& node) {
  Graph& graph = node.graph();
  const Value x = node.float_input(0, 1);
  const Value gain = node.input_of_rank(1, 1).widened();
  Dims groups = x.dims();
  groups.back() = floor_div(groups.back(), gain.dims()[0]);
  groups.push_back(gain.dims()[0]);
  const Value normalized(graph, graph.add(Norm{Normalization::Rms, node.real("epsilon", 1e-5F)},
                                          {x.widened().reshape(groups).id(), gain.id(), kAbsent}));
  const bool is_sigmoid = node.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  node.output((normalized.reshape(x.dims()) * node.input(2).widened().apply(is_sigmoid ? Sigmoid : Silu))
                  .cast(x.dtype()));
}

void lower_gated_add(Lowering& node) {
  const Value x = node.float_input(0, 1);
  const Value gate = node.has(3) ? matrix_product(node.input(2).widened(), node.input_of_rank(3, 2).widened())
                                       .cast(x.dtype())
                                       .apply(Sigmoid)
                                 : node.input(2);
  node.output(x + node.input(1) * gate);
}

}  // namespace

void add_recurrent_state_lowerings(Lowerings& table) {
  table["CausalConvWithState"] = [](Lowering& node) { lower_causal_convolution(node, false, 0); };
  table["com.microsoft.CausalConvWithState"] = [](Lowering& node) {
    if (node.integer("ndim", 1) != 1) fail(ErrorKind::Unsupported, "only an ndim of 1 is supported");
    lower_causal_convolution(node, node.flag("channels_last"), state_window(node));
  };
  table["LinearAttention"] = [](Lowering& node) {
    const int64_t key_heads = node.integer("kv_num_heads"), value_heads = node.integer("v_num_heads", 0);
    lower_linear_attention(node, key_heads, value_heads != 0 ? value_heads : key_heads, 0);
  };
  table["com.microsoft.LinearAttention"] = lower_microsoft_linear_attention;
  table["com.microsoft.GatedDeltaNet"] = lower_gated_delta_net;
  table["com.microsoft.LinearAttentionGate"] = lower_linear_attention_gate;
  table["com.microsoft.GatedRMSNorm"] = lower_gated_rms_norm;
  table["com.microsoft.GatedAdd"] = lower_gated_add;
}

}  // namespace nybble::onnx
