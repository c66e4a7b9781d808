#include "backends/vulkan/operators.h"

#include <algorithm>

#include "backends/vulkan/ops/channel_norm.h"
#include "base/error.h"
#include "ir/constant_key.h"

namespace nybble::vulkan {
namespace {

bool is_any_type(DType) { return true; }
bool is_float32(DType dtype) { return dtype == DType::F32; }
bool is_any_float(DType dtype) { return widened(dtype) == DType::F32; }
bool is_wide_number(DType dtype) { return dtype == DType::F32 || dtype == DType::I32 || dtype == DType::I64; }
bool has_arithmetic(DType dtype) { return dtype != DType::F64 && !is_storage_only(dtype); }
bool is_float_or_byte(DType dtype) { return has_arithmetic(dtype) && (is_float(dtype) || is_8bit(dtype)); }

template <void (*encode)(const Task&, Encoder&)>
Kernel keep_operands(const Preparation& preparation) {
  for (size_t slot = 0; slot < preparation.node.operands.size(); ++slot) preparation.keep(slot);
  return encode;
}

struct Operator {
  std::string_view name;
  bool (*takes)(DType);  // The type of the first operand, and of each instruction.
  Kernel (*prepare)(const Preparation&);
  bool splits_large_tensors = false;
};

constexpr std::array kOperators = {
    Operator{Reshape::kName, is_any_type, keep_operands<encode_copy>, true},
    Operator{Copy::kName, is_any_type, keep_operands<encode_copy>, true},
    Operator{Concat::kName, is_any_type, keep_operands<encode_concat>},
    Operator{Append::kName, is_any_type, keep_operands<encode_append>},
    Operator{Gather::kName, is_any_type, keep_operands<encode_gather>},
    Operator{Elementwise::kName, has_arithmetic, keep_operands<encode_elementwise>, true},
    Operator{Reduce::kName, has_arithmetic, keep_operands<encode_reduce>},
    Operator{Pool::kName, is_float_or_byte, keep_operands<encode_pool>},
    Operator{Interpolate::kName, is_float32, keep_operands<encode_interpolate>},
    Operator{PoolArgMax::kName, is_float32, keep_operands<encode_pool_arg_max>},
    Operator{RoiAlign::kName, is_float32, keep_operands<encode_roi_align>},
    Operator{Fourier::kName, is_float32, keep_operands<encode_fourier>},
    Operator{Conv::kName, is_float_or_byte, prepare_gemm},
    Operator{MatMul::kName, is_float_or_byte, prepare_gemm},
    Operator{QuantizedMatMul::kName, is_any_float, prepare_quantized_matmul},
    Operator{Softmax::kName, is_float32, keep_operands<encode_softmax>},
    Operator{Norm::kName, is_any_float, keep_operands<encode_norm>},
    Operator{GroupNorm::kName, is_float32, keep_operands<encode_channel_norm>},
    Operator{BatchNorm::kName, is_float32, keep_operands<encode_channel_norm>},
    Operator{Attention::kName, is_any_float, prepare_attention},
    Operator{Scan::kName, is_wide_number, keep_operands<encode_scan>},
    Operator{TopK::kName, has_arithmetic, keep_operands<encode_top_k>},
    Operator{Scatter::kName, has_arithmetic, keep_operands<encode_scatter>},
    Operator{Sample::kName, is_float32, keep_operands<encode_sample>},
    Operator{DynamicLevels::kName, is_float32, keep_operands<encode_dynamic_levels>},
    Operator{Recurrence::kName, is_float32, keep_operands<encode_recurrence>},
    Operator{RoutedMatMul::kName, is_float32, keep_operands<encode_routed_matmul>},
    Operator{LinearAttention::kName, is_float32, keep_operands<encode_linear_attention>},
};

const Operator* operator_for(const Op& op) {
  const auto* found = std::ranges::find(kOperators, name_of(op), &Operator::name);
  return found == kOperators.end() ? nullptr : found;
}

std::optional<std::string> size_refusal(const Capabilities& capabilities, const TensorType& type) {
  const std::optional<Shape> shape = known_shape(type.dims);
  return shape ? range_refusal(capabilities, element_count(*shape) * size_of(type.dtype)) : std::nullopt;
}

}  // namespace

void Preparation::keep(size_t slot) const {
  const NodeId id = node.operands[slot];
  if (!graph.is_constant(id) || constants.contains(id)) return;
  const auto buffer = device.weights().get<Buffer>(key_of(graph, id), [&] {
    const Tensor tensor = graph.constant(id);
    return upload(device, tensor.data(), tensor.byte_size()).buffer;
  });
  constants[id] = {std::const_pointer_cast<Buffer>(buffer), 0,
                   *product(graph.dims(id)).known() * size_of(graph.dtype(id))};
}

Key Preparation::key_for(std::initializer_list<int> slots) const {
  Key key;
  for (const int slot : slots)
    key.add(node.operands[slot] == kAbsent ? Key() : key_of(graph, node.operands[slot]));
  return key;
}

Tensor Preparation::constant(size_t slot) const {
  return node.operands[slot] == kAbsent ? Tensor() : graph.constant(node.operands[slot]);
}

std::optional<std::string> refusal_of(const Capabilities& capabilities, const Graph& graph,
                                      const Node& node) {
  const Operator* entry = operator_for(node.op);
  if (entry == nullptr) return text("there is no Vulkan shader for {}", name_of(node.op));

  std::vector<DType> types;
  if (!node.operands.empty()) types.push_back(graph.dtype(node.operands[0]));
  if (const auto* elementwise = node.as<Elementwise>()) {
    for (const Instruction& instruction : elementwise->expression) types.push_back(instruction.dtype);
  }
  if (const auto refused = std::ranges::find_if_not(types, entry->takes); refused != types.end()) {
    return text("there is no Vulkan shader for {} on {}", entry->name, name_of(*refused));
  }

  if (const auto* scatter = node.as<Scatter>();
      scatter != nullptr && scatter->combining != Combining::Replace && !is_wide_number(types[0]))
    return text("there is no Vulkan shader that combines {} in Scatter", name_of(types[0]));
  if (epilogue_of(node.op) != nullptr && is_half(types[0]) &&
      (!capabilities.matrix_for(types[0]) || (node.as<QuantizedMatMul>() && types[0] != DType::F16)))
    return text("the Vulkan device has no matrices of {}", name_of(types[0]));
  if (auto reason = texture_refusal(capabilities, graph, node)) return reason;
  if (entry->splits_large_tensors) return {};
  for (NodeId operand : node.operands) {
    if (operand == kAbsent) continue;
    if (auto reason = size_refusal(capabilities, graph[operand].type)) return reason;
  }
  return size_refusal(capabilities, node.type);
}

DType operand_type_of(const Capabilities& capabilities, Precision precision, const Graph& graph,
                      const Node& node) {
  constexpr int64_t kLeastDepth = 8;  // Less gains nothing, and may be positions by frequencies.
  const DType input = graph.dtype(node.operands[0]);
  if (input != DType::F32) return is_8bit(input) ? DType::I8 : input;
  if (node.as<MatMul>() && graph.dims(node.operands[0]).back().known().value_or(kLeastDepth) < kLeastDepth)
    return input;
  const DType file = floats_of(node.op)->operands;
  // Grouped weights are expanded only to float16.
  if (capabilities.matrix_for(file) && (file == DType::F16 || !node.as<QuantizedMatMul>())) return file;
  return precision == Precision::Fast && capabilities.half_matrix ? DType::F16 : input;
}

DType Preparation::operand_type() const {
  return operand_type_of(device.capabilities(), precision, graph, node);
}

Kernel prepare(const Preparation& preparation) {
  if (const auto reason =
          refusal_of(preparation.device.capabilities(), preparation.graph, preparation.node)) {
    throw Error(ErrorKind::Unsupported, *reason);
  }
  return operator_for(preparation.node.op)->prepare(preparation);
}

}  // namespace nybble::vulkan
