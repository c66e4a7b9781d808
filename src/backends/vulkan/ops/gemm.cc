#include "backends/vulkan/ops/gemm.h"

#include "backends/vulkan/ops/epilogue.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {

void encode_gemm(const Gemm& gemm, const Task& task, const View& output, Encoder& encoder) {
  const Capabilities& capabilities = encoder.capabilities();
  const WindowParameters& window = gemm.window;
  const int64_t taps = int64_t{window.size[0]} * window.size[1];
  const bool pointwise = taps == 1 && window.input_size == window.output_size &&
                         window.stride == WindowParameters().stride && window.pad == WindowParameters().pad;
  const int64_t group_channels = gemm.depth / taps;
  const int64_t source_bytes = size_of(gemm.input.dtype);
  const int64_t run_bytes = group_channels * source_bytes;
  const int64_t piece_bytes = run_bytes % 16 == 0 ? 16 : run_bytes % 4 == 0 ? 4 : 1;

  const int64_t operand_bytes = size_of(gemm.operand_type);
  const Tiling tiling =
      choose_tiling(capabilities, {.rows = gemm.rows,
                                   .columns = gemm.columns,
                                   .units = ceil_div(gemm.depth * operand_bytes, 16),
                                   .matrices = gemm.batches * gemm.groups,
                                   .operand_bytes = operand_bytes,
                                   .source_bytes = source_bytes,
                                   .piece_bytes = piece_bytes,
                                   .quantized = gemm.bits != 0,
                                   .matrix = gemm.operand_type == DType::I8    ? capabilities.int8_matrix
                                             : gemm.operand_type == DType::F16 ? capabilities.half_matrix
                                                                               : std::nullopt});

  // These only save a few instructions, and are not worth more pipelines to a software driver.
  const bool one_matrix = !capabilities.software && gemm.batches * gemm.groups == 1;
  const bool even =
      !capabilities.software && gemm.depth * operand_bytes % (16 * tiling.step * tiling.stages) == 0;

  const bool integer = is_8bit(gemm.input.dtype);
  const uint32_t padding = integer ? (gemm.input_zero_point & 255) * 0x01010101U : 0;
  const uint32_t flip = gemm.input.dtype == DType::U8 ? 0x80808080U : 0;
  std::array<uint32_t, 2> format = {padding, flip};
  if (gemm.bits != 0) format = {static_cast<uint32_t>(gemm.group_shift), (1U << gemm.bits) - 1};
  encoder.dispatch(
      {{gemm.shader,
        tiling.threads(),
        {gemm.columns % 4 == 0,
         fixed_bits(task, capabilities),
         tiling.warps_m,
         tiling.warps_n,
         tiling.slices,
         tiling.tiles_m,
         tiling.tiles_n,
         tiling.fragment.rows,
         tiling.fragment.columns,
         tiling.fragment.depth_bytes,
         tiling.step,
         tiling.stages,
         tiling.shared_slots(),
         source_bytes,
         piece_bytes,
         pointwise,
         gemm.row_sums,
         gemm.bits,
         static_cast<int64_t>(gemm.zero_point_kind),
         one_matrix,
         even}},
       gemm.batches * gemm.groups * ceil_div(gemm.rows, tiling.rows()) *
           ceil_div(gemm.columns, tiling.columns()),
       {window, epilogue_parameters(task), gemm.rows, gemm.columns, gemm.depth, gemm.batches, gemm.groups,
        group_channels, inverse_of(group_channels), inverse_of(window.size[1]), format},
       {output.range, gemm.channels, task.operands[kGemmResidual].range, gemm.input.range, gemm.weights,
        gemm.column_values, gemm.zero_points, gemm.batch_table},
       1,
       gemm.textures});
}

}  // namespace nybble::vulkan
