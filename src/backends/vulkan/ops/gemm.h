// The host's side of gemm.comp and workgroup_gemm.comp.
#pragma once

#include "backends/vulkan/encoder.h"
#include "backends/vulkan/ops/tiling.h"
#include "kernels/vulkan/parameters.h"

namespace nybble::vulkan {

constexpr int64_t kMiddlingRows = 256;  // What a general pipeline is chosen for.

// A batch of grouped convolutions. A matrix product is one with the default window.
struct Gemm {
  Shader shader{};
  DType operand_type = DType::F32;  // What is multiplied: float32, float16, bfloat16 or int8.
  DType weight_type = DType::F32;   // As packed.
  WindowParameters window;
  int64_t rows = 0;  // These three are of one group in one batch.
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t batches = 1;
  int64_t groups = 1;

  View input;
  int32_t input_zero_point = 0;
  Range channels, weights, batch_table;
  Range column_values;  // Integer weights' sums, or quantized weights' scales.
  bool row_sums = false;
  bool has_scales = false;

  // For quantized weights.
  int64_t bits = 0;
  int64_t group_shift = 0;
  bool half_scales = false;
  ZeroPoints zero_point_kind = ZeroPoints::Absent;
  Range zero_points;  // Or, of an integer product, the input's levels.
  Textures textures;  // In place of the weights and their scales.
};

// The epilogue and the residual are the task's.
void encode_gemm(const Gemm& gemm, const Task& task, Encoder& encoder);

}  // namespace nybble::vulkan
