// QuantizedMatMul. The weights stay packed, in the layout that quantized_weights.glsl describes.
#include <algorithm>

#include "backends/vulkan/epilogue.h"
#include "backends/vulkan/expression.h"
#include "backends/vulkan/gemm.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

// Turns [columns, length] into [panel, length, column]. `value(column, position)` gives each element.
template <class T, class Value>
Range upload_panels(const Device& device, int64_t columns, int64_t length, Value value) {
  std::vector<T> panels(round_up(columns, kPanelColumns) * length);
  for (int64_t column = 0; column < columns; ++column) {
    T* first = panels.data() + column / kPanelColumns * length * kPanelColumns + column % kPanelColumns;
    for (int64_t i = 0; i < length; ++i) first[i * kPanelColumns] = value(column, i);
  }
  return upload(device, panels.data(), std::ssize(panels) * sizeof(T));
}

template <class T>
Range upload_group_values(const Device& device, const Tensor& values) {
  const int64_t groups = values.shape()[1];
  return upload_panels<T>(device, values.shape()[0], groups, [&](int64_t column, int64_t group) {
    return values.data<T>()[column * groups + group];
  });
}

// One word of stored weights from the file's bytes. Values of 2 bits are widened to 4.
template <int kBits>
uint32_t stored_word(const uint8_t* bytes) {
  constexpr int kStoredBits = std::max(kBits, 4);
  uint32_t word = 0;
#pragma GCC unroll 8
  for (int k = 0; k < 32 / kStoredBits; ++k) {
    const uint32_t value = bytes[k * kBits / 8] >> (k * kBits % 8) & ((1 << kBits) - 1);
    word |= value << (k / 2 * kStoredBits + k % 2 * 16);
  }
  return word;
}

template <int kBits>
Range upload_weights(const Device& device, const Tensor& weights, int64_t depth) {
  constexpr int64_t kFileBytes = kBits == 2 ? 2 : 4;  // For each stored word.
  const int64_t column_bytes = weights.shape()[1] * weights.shape()[2];
  return upload_panels<uint32_t>(
      device, weights.shape()[0], ceil_div(depth, 8) * kBits / kFileBytes, [&](int64_t column, int64_t word) {
        return stored_word<kBits>(weights.data<uint8_t>() + column * column_bytes + word * kFileBytes);
      });
}

class QuantizedProduct {
 public:
  explicit QuantizedProduct(const Preparation& preparation) : channels_(preparation, 1) {
    const Device& device = preparation.device;
    const auto& op = *preparation.node.as<QuantizedMatMul>();
    preparation.keep(kProductInput);
    preparation.keep(kProductResidual);

    const Tensor weights = preparation.constant(kProductWeights);
    const bool half = preparation.precision == Precision::Fast && device.capabilities().half_matrix;
    int8_rows_ = (preparation.precision == Precision::Fast || op.allow_int8_input) && op.group_size >= 32 &&
                 device.capabilities().integer_dot && device.capabilities().subgroup_size >= 4;
    gemm_.shader = half ? Shader::QuantizedTilesMatrix : Shader::QuantizedTiles;
    gemm_.operand_type = half ? DType::F16 : DType::F32;
    gemm_.columns = weights.shape()[0];
    gemm_.bits = std::max(op.bits, 4);
    gemm_.group_shift = std::countr_zero<uint64_t>(op.group_size);
    const int64_t padded_depth = weights.shape()[1] * op.group_size;
    gemm_.weights = (op.bits == 2   ? upload_weights<2>
                     : op.bits == 4 ? upload_weights<4>
                                    : upload_weights<8>)(device, weights, padded_depth);
    gemm_.column_values = upload_group_values<float>(device, preparation.constant(kProductGroupScales));

    Tensor zero_points = preparation.constant(kProductZeroPoints);
    if (zero_points.size() == 0 && op.bits == 2) {
      zero_points = Tensor(DType::U8, {weights.shape()[0], weights.shape()[1]});
      std::fill_n(zero_points.mutable_data<uint8_t>(), zero_points.size(), 2);
    }
    if (zero_points.size() == 0) return;
    const bool bytes = zero_points.dtype() == DType::U8;
    gemm_.zero_point_kind = bytes ? ZeroPoints::Bytes : ZeroPoints::Floats;
    gemm_.zero_points =
        (bytes ? upload_group_values<uint8_t> : upload_group_values<float>)(device, zero_points);
  }

  void operator()(const Task& task, Encoder& encoder) const {
    Gemm gemm = gemm_;
    gemm.input = task.operands[kProductInput];
    gemm.rows = task.output.size() / gemm.columns;
    gemm.depth = gemm.input.shape.back();
    gemm.channels = channels_.range(gemm.columns, encoder);
    if (gemm.rows <= (gemm.operand_type == DType::F16 ? 4 : 8)) return encode_rows(gemm, task, encoder);
    // Each tile of columns reads the whole input, so with many of them it pays to halve it first.
    if (gemm.operand_type == DType::F16 && gemm.depth % 8 == 0 && gemm.rows * gemm.columns >= 1 << 19) {
      gemm.input = encoder.scratch(DType::F16, gemm.input.shape);
      encode_cast(task.operands[kProductInput], gemm.input, encoder);
      encoder.mark_as_layout();
    }
    encode_gemm(gemm, task, task.output, encoder);
  }

 private:
  void encode_rows(const Gemm& gemm, const Task& task, Encoder& encoder) const {
    const Capabilities& capabilities = encoder.capabilities();
    const int64_t rows = std::min<int64_t>(std::bit_ceil<uint64_t>(gemm.rows), 4);
    const int64_t groups = ceil_div(gemm.columns, kPanelColumns) * ceil_div(gemm.rows, rows);
    const int64_t in_flight = capabilities.software || int8_rows_ ? 1 : gemm.depth >= 4096 ? 4 : 2;
    const int64_t slice_depth = (int8_rows_ ? 32 : 8) * in_flight;
    // As many as fill the device once and have work. More would only lengthen the final sum.
    const uint64_t filling = capabilities.cores * (rows == 1 ? 1024 : 512) / groups;
    const uint64_t busy = std::bit_ceil<uint64_t>(4 * ceil_div(gemm.depth, slice_depth));
    int64_t threads = std::clamp<int64_t>(std::min(std::bit_floor(filling), busy), 64,
                                          std::min<int64_t>(capabilities.threads, 256));
    threads = std::max(capabilities.software ? 16 : threads, capabilities.subgroup_size);

    Shader shader = capabilities.subgroup_size != 0 ? Shader::QuantizedRowsSubgroup : Shader::QuantizedRows;
    if (int8_rows_) shader = Shader::QuantizedRowsDot;
    encoder.dispatch({{shader,
                       threads,
                       {gemm.columns % 4 == 0, fixed_bits(task, capabilities), rows, gemm.bits,
                        static_cast<int64_t>(gemm.zero_point_kind), gemm.depth % 8 == 0, in_flight,
                        gemm.depth % (slice_depth * threads / 4) == 0}},
                      groups,
                      {epilogue_parameters(task), gemm.rows, gemm.columns, gemm.depth, gemm.group_shift,
                       (1 << gemm.bits) - 1},
                      {task.output.range, gemm.channels, task.operands[kProductResidual].range,
                       gemm.input.range, gemm.weights, gemm.column_values, gemm.zero_points}});
  }

  ChannelTable channels_;
  Gemm gemm_;
  bool int8_rows_ = false;  // Whether a few rows are quantized, for integer dot products.
};

}  // namespace

Kernel prepare_quantized_matmul(const Preparation& preparation) { return QuantizedProduct(preparation); }

}  // namespace nybble::vulkan
