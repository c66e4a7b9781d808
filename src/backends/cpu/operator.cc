#include "backends/cpu/operator.h"

#include <algorithm>
#include <array>

#include "backends/cpu/ops/channel_norm.h"
#include "backends/cpu/ops/scatter_scan_top_k.h"
#include "ir/constant_key.h"

namespace nybble::cpu {
namespace {

using Refusal = std::optional<std::string>;

Refusal no_kernel_for(const Node& node, DType dtype) {
  return text("there is no {} kernel for {}", name_of(node.op), name_of(dtype));
}

Refusal any_type(const Graph& /*graph*/, const Node& /*node*/) { return {}; }

Refusal float32_only(const Graph& graph, const Node& node) {
  for (NodeId operand : node.operands) {
    if (operand != kAbsent && graph.dtype(operand) != DType::F32)
      return no_kernel_for(node, graph.dtype(operand));
  }
  return is_half(node.type.dtype) ? no_kernel_for(node, node.type.dtype) : Refusal();
}

// 4-bit integers may be loaded and converted. The other storage-only types are left to the reference.
Refusal refuse_elementwise(const Graph& /*graph*/, const Node& node) {
  const Expression& expression = node.as<Elementwise>()->expression;
  for (const Instruction& instruction : expression) {
    const bool is_read = instruction.opcode == Opcode::Load && &instruction != &expression.back();
    const bool is_nibble = instruction.dtype == DType::U4 || instruction.dtype == DType::I4;
    if (is_storage_only(instruction.dtype) && !(is_nibble && is_read))
      return no_kernel_for(node, instruction.dtype);
  }
  return {};
}

Refusal refuse_reduce(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.operands[0]);
  return is_storage_only(dtype) ? no_kernel_for(node, dtype) : Refusal();
}

Refusal refuse_typed_loop(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.operands[0]);
  const bool only_moves = node.as<Scatter>() && node.as<Scatter>()->combining == Combining::Replace;
  return only_moves || has_typed_loops(dtype) ? Refusal() : no_kernel_for(node, dtype);
}

Refusal refuse_pool(const Graph& graph, const Node& node) {
  const Pool& op = *node.as<Pool>();
  if (op.conversions.input || (op.pooling == Pooling::Max && is_8bit(node.type.dtype))) return {};
  return float32_only(graph, node);
}

Refusal float32_result(const Graph& /*graph*/, const Node& node) {
  return node.type.dtype == DType::F32 ? Refusal() : no_kernel_for(node, node.type.dtype);
}

Refusal refuse_gemm(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.operands[kGemmInput]);
  if (node.operands[kGemmInputLevels] != kAbsent) return "there is no kernel for input levels";
  if (is_half(node.type.dtype)) return no_kernel_for(node, node.type.dtype);
  return dtype == DType::F32 || is_8bit(dtype) ? Refusal() : no_kernel_for(node, dtype);
}

Refusal refuse_attention(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.operands[kAttentionQ]);
  return dtype == DType::F32 ? float32_result(graph, node) : no_kernel_for(node, dtype);
}

struct Entry {
  std::string_view name;
  Refusal (*refusal)(const Graph&, const Node&);
  Binder (*compile)(Compilation&);
};

constexpr std::array kOperators = {
    Entry{Reshape::kName, any_type, compile_copy},
    Entry{Copy::kName, any_type, compile_copy},
    Entry{Concat::kName, any_type, compile_concat},
    Entry{Append::kName, any_type, compile_append},
    Entry{Gather::kName, any_type, compile_gather},
    Entry{Elementwise::kName, refuse_elementwise, compile_elementwise},
    Entry{Reduce::kName, refuse_reduce, compile_reduce},
    Entry{Pool::kName, refuse_pool, compile_pool},
    Entry{Interpolate::kName, float32_result, compile_interpolate},
    Entry{PoolArgMax::kName, float32_only, compile_pool_arg_max},
    Entry{RoiAlign::kName, float32_result, compile_roi_align},
    Entry{Fourier::kName, refuse_typed_loop, compile_fourier},
    Entry{Softmax::kName, float32_only, compile_softmax},
    Entry{Norm::kName, float32_only, compile_norm},
    Entry{Attention::kName, refuse_attention, compile_attention},
    Entry{LinearAttention::kName, any_type, compile_linear_attention},
    Entry{GroupNorm::kName, refuse_channel_norm, compile_channel_norm},
    Entry{BatchNorm::kName, refuse_channel_norm, compile_channel_norm},
    Entry{Conv::kName, refuse_gemm, compile_conv},
    Entry{ConvChain::kName, any_type, compile_conv_chain},
    Entry{MatMul::kName, refuse_gemm, compile_matmul},
    Entry{QuantizedMatMul::kName, refuse_gemm, compile_quantized_matmul},
    Entry{RoutedMatMul::kName, any_type, compile_routed_matmul},
    Entry{Sample::kName, any_type, compile_sample},
    Entry{Scatter::kName, refuse_typed_loop, compile_scatter},
    Entry{Scan::kName, refuse_typed_loop, compile_scan},
    Entry{TopK::kName, refuse_typed_loop, compile_top_k},
    Entry{HostFunction::kName, any_type, compile_host_function},
};

const Entry* entry_for(const Node& node) {
  return std::ranges::find(kOperators, name_of(node.op), &Entry::name);
}

}  // namespace

// Arm's also adds in float16, which a float16 file does not allow.
const GemmKernels* Compilation::half_kernels() const {
  if (isa.half_gemm == nullptr || precision == Precision::Fast) return isa.half_gemm;
  const bool is_bfloat =
      isa.half_gemm->operands == DType::BF16 && floats_of(node.op)->operands == DType::BF16;
  return is_bfloat ? isa.half_gemm : nullptr;
}

Key Compilation::key_for(std::initializer_list<int> slots) {
  Key key(isa.name);
  for (const int slot : slots) {
    taken[slot] = true;
    key.add(has(slot) ? key_of(graph, node.operands[slot]) : Key());
  }
  return key;
}

Tensor converted(const Tensor& floats, DType dtype, const InstructionSet& isa) {
  if (floats.dtype() == dtype) return floats;
  if (floats.dtype() != DType::F32 && dtype != DType::F32)
    return converted(converted(floats, DType::F32, isa), dtype, isa);
  Tensor result(dtype, floats.shape());
  isa.conversion(floats.dtype(), dtype)(floats.data(), nullptr, nullptr, result.mutable_data(),
                                        result.size());
  return result;
}

Refusal refusal_of(const Graph& graph, const Node& node) {
  const Entry* entry = entry_for(node);
  if (entry == kOperators.end()) return text("there is no {} kernel", name_of(node.op));
  return entry->refusal(graph, node);
}

Binder compile_node(Compilation& context) {
  if (const Refusal reason = refusal_of(context.graph, context.node))
    fail(ErrorKind::Unsupported, "{}", *reason);
  return entry_for(context.node)->compile(context);
}

}  // namespace nybble::cpu
