// ONNX Runtime's mixtures of experts, MoE and QMoE.
#include <bit>
#include <cmath>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

enum Projection : uint8_t { kUp, kDown, kGate };  // The file's fc1, fc2 and fc3.
constexpr size_t kFirstZeroPoints = 11, kRouterWeights = 14;

class Mixture {
 public:
  Mixture(Lowering& node, bool is_quantized)
      : node_(node), graph_(node.graph()), is_quantized_(is_quantized), picks_(node.integer("k", 1)) {}

  void lower() {
    if (node_.flag("use_sparse_mixer")) fail(ErrorKind::Unsupported, "use_sparse_mixer is not supported");
    const Value given = node_.float_input(0, 2);
    const Value x = given.cast(DType::F32).flatten(given.rank() - 1);
    const Value scores = node_.input_of_rank(1, 2).cast(DType::F32);
    const Dim tokens = x.dims()[0], width = x.dims()[1];
    graph_.require(Condition::Kind::Equal, scores.dims()[0], tokens,
                   "the numbers of tokens and of the router's rows");
    graph_.require(Condition::Kind::Equal, scores.dims()[1], weights_of(kUp).dims()[0],
                   "the numbers of scores and of experts");
    if (picks_ < 1) fail(ErrorKind::InvalidModel, "k is {}, but must be positive", picks_);
    const Value chosen(graph_, graph_.add(TopK{picks_}, {scores.id()}));
    experts_ = chosen.cast(DType::I32).reshape({tokens * picks_});
    const Value rows = x.unsqueeze(1).expand({tokens, picks_, width}).flatten(2);
    const Value results = project(kDown, activated(rows)).reshape({tokens, picks_, width});
    const Value mixed = (results * shares(scores, chosen).unsqueeze(2)).reduce(Reduction::Sum, {1});
    node_.output(mixed.reshape(given.dims()).cast(given.dtype()));
  }

 private:
  size_t slot_of(Projection which) const { return 2 + size_t{which} * (is_quantized_ ? 3 : 2); }
  Value weights_of(Projection which) const { return node_.input_of_rank(slot_of(which), 3); }

  Value shares(Value scores, Value chosen) const {
    const bool normalizes = node_.flag("normalize_routing_weights");
    if (is_quantized_ && node_.has(kRouterWeights)) {
      const Value own = gather_elements(node_.input_of_rank(kRouterWeights, 2).cast(DType::F32), chosen, 1);
      return normalizes ? own / own.reduce(Reduction::Sum, {1}) : own;
    }
    // ONNX Runtime's QMoE takes the softmax of the chosen scores, whatever the attribute says.
    if (normalizes || is_quantized_) return softmax(gather_elements(scores, chosen, 1), 1);
    return gather_elements(softmax(scores, 1), chosen, 1);
  }

  Value activated(Value rows) const {
    const std::string kind =
        node_.choice("activation_type", {"relu", "gelu", "silu", "swiglu", "identity", "relu2", "geglu"});
    const Value up = project(kUp, rows);
    if (kind == "swiglu" || kind == "geglu") return gated(kind, rows, up);
    node_.ignore({"swiglu_fusion", "swiglu_limit", "activation_alpha", "activation_beta"});
    const Value positive = up.apply(Max, 0);
    const Value y = kind == "relu"    ? positive
                    : kind == "relu2" ? positive * positive
                    : kind == "gelu"  ? up.apply(GeluTanh)
                    : kind == "silu"  ? up.apply(Silu)
                                      : up;
    return has_gate() ? y * project(kGate, rows) : y;
  }

  bool has_gate() const {
    if (!node_.has(slot_of(kGate))) return false;
    if (product(node_.input(slot_of(kGate)).dims()) != 0) return true;
    for (size_t i = 1; i < (is_quantized_ ? 3U : 2U); ++i) node_.ignore_input(slot_of(kGate) + i);
    return false;
  }

  Value gated(const std::string& kind, Value rows, Value up) const {
    const int64_t fusion = node_.integer("swiglu_fusion", 0);
    if (fusion < 0 || fusion > 2) fail(ErrorKind::InvalidModel, "swiglu_fusion is {}, not 0, 1 or 2", fusion);
    const Dim half = floor_div(up.dims()[1], 2);
    // Older files leave the attribute out, and interleave.
    const bool is_apart = has_gate();
    Value gate = is_apart ? up : up.slice(1, 0, half, fusion == 2 ? 1 : 2);
    Value linear = is_apart      ? project(kGate, rows)
                   : fusion == 2 ? up.slice(1, half, half)
                                 : up.slice(1, 1, half, 2);
    const double alpha = node_.real("activation_alpha", 1), beta = node_.real("activation_beta", 0);
    const double limit = node_.real("swiglu_limit", INFINITY);
    if (kind == "geglu") return gate.apply(GeluTanh) * linear;
    const bool clamps_later = node_.flag("swiglu_limit_after_activation");
    if (std::isfinite(limit)) linear = clamp(linear, -limit, limit);
    if (std::isfinite(limit) && !clamps_later) gate = gate.apply(Min, limit);
    gate = gate * (gate * alpha).apply(Sigmoid);
    return (clamps_later ? gate.apply(Min, limit) : gate) * (linear + beta);
  }

  Value project(Projection which, Value rows) const {
    std::vector<NodeId> operands(kRoutedOperandCount, kAbsent);
    operands[kRoutedInput] = rows.id();
    operands[kRoutedExperts] = experts_->id();
    operands[kRoutedWeights] = weights_of(which).id();
    const int64_t depth = fixed(graph_, rows.dims()[1], "the width of an expert's input");
    const RoutedMatMul op = is_quantized_ ? read_levels(which, depth, operands) : RoutedMatMul();
    for (const NodeId operand : std::span(operands).subspan(kRoutedWeights)) {
      if (operand != kAbsent && !graph_.is_constant(operand))
        fail(ErrorKind::Unsupported, "the experts' weights must be constant");
    }
    const Value y(graph_, graph_.add(op, operands));
    const size_t bias = slot_of(which) + (is_quantized_ ? 2 : 1);
    return node_.has(bias) ? y + node_.input_of_rank(bias, 2).cast(DType::F32).gather(0, *experts_) : y;
  }

  // A scale for a whole row is repeated for groups of it.
  RoutedMatMul read_levels(Projection which, int64_t depth, std::vector<NodeId>& operands) const {
    node_.choice("quant_type", {"int"});
    if (node_.integer("weights_prepacked", -1) == 1)
      fail(ErrorKind::Unsupported, "weights_prepacked is a layout of CUDA's");
    const int64_t bits =
        node_.integer(text("fc{}_expert_weight_bits", which + 1), node_.integer("expert_weight_bits", 4));
    if (bits != 2 && bits != 4 && bits != 8)
      fail(ErrorKind::Unsupported, "{}-bit weights are not supported", bits);
    const Value weights = weights_of(which);
    const Value scales = node_.input(slot_of(which) + 1, 2).cast(DType::F32);
    const Dim experts = weights.dims()[0], columns = weights.dims()[1];
    const int64_t blocks = scales.rank() == 2 ? 1 : fixed(graph_, scales.dims()[2], "the number of blocks");
    const int64_t block_size = node_.integer("block_size", 0);
    if (blocks < 1 || depth < 1 || (block_size > 0 && scales.rank() == 3 && blocks * block_size != depth) ||
        depth % blocks != 0)
      fail(ErrorKind::InvalidModel, "{} scales do not fit rows of {} with a block_size of {}", blocks, depth,
           block_size);
    const int64_t group_size =
        std::min<int64_t>(int64_t{1} << std::countr_zero<uint64_t>(depth / blocks), 128);
    if (group_size < 16)
      fail(ErrorKind::Unsupported, "blocks of {} weights are not a multiple of 16", depth / blocks);
    const Dims groups = {experts, columns, depth / group_size};
    auto by_group = [&](Value x) {
      return x.reshape({experts, columns, blocks, 1})
          .expand({experts, columns, blocks, depth / blocks / group_size})
          .reshape(groups)
          .id();
    };
    operands[kRoutedWeights] = weights.reshape({experts, columns, groups[2], group_size * bits / 8}).id();
    operands[kRoutedScales] = by_group(scales);
    if (node_.has(kFirstZeroPoints + which)) {
      const Value packed = node_.input_of_rank(kFirstZeroPoints + which, scales.rank());
      operands[kRoutedZeroPoints] =
          by_group(unpack_bytes(packed, bits).slice(scales.rank() - 1, 0, scales.dims().back()));
    }
    return {static_cast<int>(bits), group_size, node_.integer("accuracy_level", 0) == 4};
  }

  Lowering& node_;
  Graph& graph_;
  bool is_quantized_;
  int64_t picks_;
  std::optional<Value> experts_;  // Of each token's picks in turn.
};

}  // namespace

void add_expert_lowerings(Lowerings& table) {
  table["com.microsoft.MoE"] = [](Lowering& node) { Mixture(node, false).lower(); };
  table["com.microsoft.QMoE"] = [](Lowering& node) { Mixture(node, true).lower(); };
}

}  // namespace nybble::onnx
