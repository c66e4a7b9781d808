// Conv and MatMul, float and integer.
#include <algorithm>

#include "backends/vulkan/ops/depthwise.h"
#include "backends/vulkan/ops/epilogue.h"
#include "backends/vulkan/ops/expression.h"
#include "backends/vulkan/ops/gemm.h"
#include "backends/vulkan/ops/window.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

int64_t groups_of(const Op& op) {
  const auto* conv = std::get_if<Conv>(&op);
  return conv != nullptr ? conv->groups : 1;
}

bool is_depthwise(const Graph& graph, const Node& node) {
  return groups_of(node.op) > 1 && graph.dims(node.operands[kGemmWeights])[3] == 1;
}

// Constant weights stay as narrow as they are, where the shader can widen them as it loads a tile.
DType packed_type_for(DType weights, DType operands) {
  if (is_8bit(weights)) return DType::I8;
  return operands == DType::F32 ? weights : operands;
}

Shader shader_for(DType operand_type, const Capabilities& capabilities) {
  if (operand_type == DType::F32) return Shader::GemmFloat;
  if (operand_type == DType::F16) return Shader::GemmHalfMatrix;
  if (operand_type == DType::BF16) return Shader::GemmBfloatMatrix;
  if (capabilities.int8_matrix) return Shader::GemmInt8Matrix;
  return capabilities.integer_dot ? Shader::GemmInt8Dot : Shader::GemmInt8;
}

// For each matrix of the output, the first row of its input and the number of its weights.
std::vector<uint32_t> batch_table(const View& input, const View& weights, const View& output) {
  const size_t rank = output.shape.size();
  std::vector<uint32_t> words;
  for (int64_t batch = 0; batch < output.size(0, rank - 2); ++batch) {
    int64_t row = 0;
    int64_t matrix = 0;
    for (size_t axis = 0; axis < rank - 2; ++axis) {
      const int64_t position = batch / output.size(axis + 1, rank - 2) % output.shape[axis];
      row = row * input.shape[axis] + position % input.shape[axis];
      matrix = matrix * weights.shape[axis] + position % weights.shape[axis];
    }
    words.insert(words.end(),
                 {static_cast<uint32_t>(row * input.shape[rank - 2]), static_cast<uint32_t>(matrix)});
  }
  return words;
}

class Product {
 public:
  explicit Product(const Preparation& preparation)
      : depthwise_(is_depthwise(preparation.graph, preparation.node)),
        operand_type_(preparation.operand_type()),
        packed_type_(
            packed_type_for(preparation.graph.dtype(preparation.node.operands[kGemmWeights]), operand_type_)),
        has_scales_(preparation.node.operands[kGemmScale] != kAbsent),
        channels_(preparation, depthwise_ ? 1 : groups_of(preparation.node.op)) {
    const Device& device = preparation.device;
    preparation.keep(kGemmInput);
    preparation.keep(kGemmResidual);
    preparation.keep(kGemmInputLevels);
    if (const Tensor zero_points = preparation.constant(kGemmZeroPoints);
        depthwise_ && zero_points.size() > 0) {
      zero_points_ = upload(device, zero_points.data(), zero_points.byte_size());
    }
    if (!preparation.graph.is_constant(preparation.node.operands[kGemmWeights])) return;
    const auto* matmul = preparation.node.as<MatMul>();
    const Key key(preparation.key_for({kGemmWeights, kGemmZeroPoints}), name_of(preparation.node.op),
                  packed_type_, operand_type_ == DType::I8, groups_of(preparation.node.op),
                  matmul != nullptr && matmul->transposed_weights);
    packed_ = device.weights().get<Packed>(key, [&] {
      const Tensor tensor = preparation.constant(kGemmWeights);
      const View weights =
          View::dense(upload(device, tensor.data(), tensor.byte_size()), tensor.dtype(), tensor.shape());
      const auto packed = std::make_shared<Packed>();
      run_now(device, [&](Encoder& encoder) {
        *packed = pack(preparation.node.op, weights, encoder, [&](int64_t bytes) {
          return device.allocator().allocate(Memory::Device, std::max<int64_t>(bytes, 1));
        });
      });
      return packed;
    });
  }

  void operator()(const Task& task, Encoder& encoder) const {
    auto scratch = [&](int64_t bytes) { return encoder.scratch(DType::U8, {bytes}).range; };
    const Packed packed = packed_ ? *packed_ : pack(task.op, task.operands[kGemmWeights], encoder, scratch);
    encoder.mark_as_layout();
    if (depthwise_)
      return encode_depthwise(task, packed.weights, channels_.range(task.output.shape[3], encoder), encoder);
    encode_gemm(gemm_for(task, packed, encoder), task, encoder);
  }

 private:
  struct Packed {
    Range weights, column_sums;
  };
  using Allocate = std::function<Range(int64_t bytes)>;

  // Constant weights are packed once, and others in each run, by the same shaders.
  Packed pack(const Op& op, const View& weights, Encoder& encoder, const Allocate& allocate) const {
    if (depthwise_) return {pack_depthwise(weights, encoder, allocate)};
    const auto* matmul = std::get_if<MatMul>(&op);
    const size_t rank = weights.shape.size();
    const bool depth_first = matmul != nullptr && !matmul->transposed_weights;
    const int64_t matrices = matmul != nullptr ? weights.size(0, rank - 2) : groups_of(op);
    const int64_t columns =
        matmul != nullptr ? weights.shape[rank - (depth_first ? 1 : 2)] : weights.shape[0] / matrices;
    const int64_t depth = matmul != nullptr ? weights.shape[rank - (depth_first ? 2 : 1)] : weights.size(1);
    const int64_t element = size_of(packed_type_);
    // The shader declares the sums for floats too, so they get a few bytes that nothing else uses.
    Packed packed{allocate(matrices * columns * round_up(depth * element, 16)),
                  allocate(element == 1 ? matrices * round_up(columns, 4) * 4 : 1)};
    encoder.dispatch(
        {{Shader::PackWeights, 32, {static_cast<int64_t>(weights.dtype), static_cast<int64_t>(packed_type_)}},
         matrices * columns,
         {matrices, columns, depth, depth_first ? 1 : depth, depth_first ? columns : 1,
          weights.dtype == DType::U8 ? 128 : 0},
         {packed.weights, weights.range, packed.column_sums},
         0b101});
    return packed;
  }

  // As [taps, channels] of float32, or of int32 less the zero points.
  Range pack_depthwise(const View& weights, Encoder& encoder, const Allocate& allocate) const {
    const Shape shape = {weights.size(1), weights.shape[0]};
    const DType wide = operand_type_ == DType::I8 ? DType::I32 : DType::F32;
    Expression expression = {{Opcode::Load, weights.dtype}, {Opcode::Cast, wide}};
    std::vector<View> operands = {{{shape, {1, shape[0]}}, weights.dtype, weights.range}};
    if (zero_points_.buffer) {
      expression.insert(
          expression.end(),
          {{Opcode::Load, DType::I32, {}, 1}, {Opcode::Cast, wide, {2}}, {Opcode::Sub, wide, {1, 3}}});
      operands.push_back({{shape, {0, 1}}, DType::I32, zero_points_});
    }
    const View packed = View::dense(allocate(4 * element_count(shape)), wide, shape);
    encode_expression(expression, std::move(operands), packed, encoder);
    return packed.range;
  }

  Gemm gemm_for(const Task& task, const Packed& packed, const Encoder& encoder) const {
    const View& input = task.operands[kGemmInput];
    const View& weights = task.operands[kGemmWeights];
    const int64_t channels = task.output.shape.back();
    Gemm gemm{.shader = shader_for(operand_type_, encoder.capabilities()),
              .operand_type = operand_type_,
              .weight_type = packed_type_,
              .rows = task.output.size() / channels,
              .columns = channels / groups_of(task.op),
              .groups = groups_of(task.op),
              .input = input,
              .channels = channels_.range(channels, encoder),
              .weights = packed.weights,
              .column_values = packed.column_sums,
              .row_sums = operand_type_ == DType::I8 && channels_.has_zero_points(),
              .has_scales = has_scales_,
              .zero_points = task.operands[kGemmInputLevels].range};
    if (const auto* conv = std::get_if<Conv>(&task.op)) {
      gemm.window = window_parameters(conv->window, input.shape, task.output.shape);
      gemm.depth = weights.size(1);
      gemm.input_zero_point = conv->input_zero_point;
      return gemm;
    }
    gemm.depth = input.shape.back();
    gemm.input_zero_point = std::get<MatMul>(task.op).input_zero_point;
    // With one matrix of weights, the batches are only more rows.
    if (const size_t rank = weights.shape.size(); weights.size(0, rank - 2) > 1) {
      gemm.batches = task.output.size(0, rank - 2);
      gemm.rows /= gemm.batches;
      gemm.batch_table = encoder.table(batch_table(input, weights, task.output));
    }
    return gemm;
  }

  bool depthwise_;
  DType operand_type_, packed_type_;
  bool has_scales_;
  ChannelTable channels_;
  Range zero_points_;  // Of a depthwise convolution's weights.
  std::shared_ptr<const Packed> packed_;
};

}  // namespace

Kernel prepare_gemm(const Preparation& preparation) { return Product(preparation); }

}  // namespace nybble::vulkan
