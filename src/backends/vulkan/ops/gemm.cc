#include "backends/vulkan/ops/gemm.h"

#include "backends/vulkan/ops/epilogue.h"
#include "base/arithmetic.h"
#include "kernels/vulkan/epilogue_interface.h"
#include "kernels/vulkan/gemm/gemm_interface.h"
#include "kernels/vulkan/gemm/workgroup_gemm_interface.h"

namespace nybble::vulkan {
namespace {

int64_t taps_of(const Gemm& gemm) { return int64_t{gemm.window.size[0]} * gemm.window.size[1]; }

bool is_pointwise(const Gemm& gemm) {
  const WindowParameters& window = gemm.window;
  return taps_of(gemm) == 1 && window.input_size == window.output_size &&
         window.stride == WindowParameters().stride && window.pad == WindowParameters().pad;
}

// Whether it is as plain as workgroup_gemm.comp needs.
bool is_plain_product(const Gemm& gemm, const Task& task) {
  const DType half = gemm.operand_type;
  const View& residual = task.operands[kGemmResidual];
  auto is_storable = [&](DType dtype) { return dtype == DType::F32 || dtype == half; };
  return is_half(half) && gemm.input.dtype == half && gemm.weight_type == half && gemm.bits == 0 &&
         is_pointwise(gemm) && gemm.batches * gemm.groups == 1 && gemm.columns % 8 == 0 &&
         is_storable(task.output.dtype) && is_storable(residual.dtype) &&
         !(gemm.has_scales && residual.present());
}

TilingProblem problem_of(const Gemm& gemm, const Task& task, const Encoder& encoder) {
  const int64_t source_bytes = size_of(gemm.input.dtype), operand_bytes = size_of(gemm.operand_type);
  const int64_t run_bytes = gemm.depth / taps_of(gemm) * source_bytes;
  return {.rows = encoder.is_general() ? kMiddlingRows : gemm.rows,
          .columns = gemm.columns,
          .units = ceil_div(gemm.depth * operand_bytes, 16),
          .matrices = encoder.is_general() ? gemm.groups : gemm.batches * gemm.groups,
          .operand_bytes = operand_bytes,
          .source_bytes = source_bytes,
          .piece_bytes = run_bytes % 16 == 0  ? 16
                         : run_bytes % 4 == 0 ? 4
                                              : source_bytes,
          .quantized = gemm.bits != 0,
          .unpacks_bytes = gemm.shader == Shader::GemmInt8,
          .matrix = encoder.capabilities().matrix_for(gemm.operand_type),
          .plain_depth = !encoder.is_general() && is_plain_product(gemm, task) ? gemm.depth : 0};
}

EpilogueConstants epilogue_constants(const Gemm& gemm, const Task& task, const Encoder& encoder) {
  return {.ALIGNED = gemm.columns % 4 == 0, .FIXED_BITS = fixed_bits(task, encoder.capabilities())};
}

Dispatch workgroup_dispatch(const Gemm& gemm, const Tiling& tiling, const Task& task,
                            const Encoder& encoder) {
  const WorkgroupGemmConstants constants{.TILE_ROWS = tiling.rows(),
                                         .TILE_COLUMNS = tiling.columns(),
                                         .STEP = 8 * tiling.step,
                                         .STAGES = tiling.stages,
                                         .HAS_SCALES = gemm.has_scales};
  return {
      .pipeline = {gemm.operand_type == DType::F16 ? Shader::GemmHalfWorkgroup : Shader::GemmBfloatWorkgroup,
                   tiling.threads(), specialize(epilogue_constants(gemm, task, encoder), constants)},
      .parameters = WorkgroupGemmParameters{.epilogue = epilogue_parameters(task),
                                            .rows = gemm.rows,
                                            .columns = gemm.columns,
                                            .depth = gemm.depth}};
}

Dispatch tiled_dispatch(const Gemm& gemm, const TilingProblem& problem, const Tiling& tiling,
                        const Task& task, const Encoder& encoder) {
  // Two of these only save a few instructions, and are not worth more pipelines to a software driver.
  const bool is_gpu = !encoder.capabilities().software;
  const bool integer = is_8bit(gemm.input.dtype);
  const GemmConstants constants{
      .WARPS_M = tiling.warps_m,
      .WARPS_N = tiling.warps_n,
      .SLICES = tiling.slices,
      .TILES_M = tiling.tiles_m,
      .TILES_N = tiling.tiles_n,
      .FRAGMENT_M = tiling.fragment.rows,
      .FRAGMENT_N = tiling.fragment.columns,
      .FRAGMENT_BYTES = tiling.fragment.depth_bytes,
      .STEP = tiling.step,
      .STAGES = tiling.stages,
      .SHARED_SLOTS = tiling.shared_slots(),
      .SOURCE_BYTES = problem.source_bytes,
      .PIECE_BYTES = problem.piece_bytes,
      .WEIGHT_TYPE = gemm.weight_type,
      .POINTWISE = is_pointwise(gemm),
      .ROW_SUMS = gemm.row_sums,
      .BITS = gemm.bits,
      .ZERO_POINTS = gemm.zero_point_kind,
      .ONE_MATRIX = is_gpu && !encoder.is_general() && problem.matrices == 1,
      .EVEN = is_gpu && gemm.depth * problem.operand_bytes % (16 * tiling.step * tiling.stages) == 0,
      .HAS_LEVELS = integer && gemm.zero_points.buffer != nullptr,
      .MIXED_DOT = gemm.shader == Shader::GemmInt8Dot && encoder.capabilities().mixed_dot,
      .HALF_SCALES = gemm.half_scales,
      .UNROLLS = encoder.capabilities().profile.unrolls_products && !problem.unpacks_bytes};
  const int64_t group_channels = gemm.depth / taps_of(gemm);
  const uint32_t padding = integer ? (gemm.input_zero_point & 255) * 0x01010101U : 0;
  const uint32_t flip = gemm.input.dtype == DType::U8 ? 0x80808080U : 0;
  return {.pipeline = {gemm.shader, tiling.threads(),
                       specialize(epilogue_constants(gemm, task, encoder), constants)},
          .parameters = GemmParameters{.window = gemm.window,
                                       .epilogue = epilogue_parameters(task),
                                       .rows = gemm.rows,
                                       .columns = gemm.columns,
                                       .depth = gemm.depth,
                                       .batches = gemm.batches,
                                       .groups = gemm.groups,
                                       .group_channels = group_channels,
                                       .group_channels_inverse = inverse_of(group_channels),
                                       .window_width_inverse = inverse_of(gemm.window.size[1]),
                                       .input_padding = gemm.bits != 0 ? gemm.group_shift : padding,
                                       .input_flip = gemm.bits != 0 ? (1U << gemm.bits) - 1 : flip}};
}

}  // namespace

void encode_gemm(const Gemm& gemm, const Task& task, Encoder& encoder) {
  const TilingProblem problem = problem_of(gemm, task, encoder);
  const std::vector<Tiling> tilings = tilings_for(encoder.capabilities(), problem);
  const Tiling tiling =
      encoder.choose(text("{} {}x{}x{}x{} taps {} {} by {}", module_of(gemm.shader).name, problem.matrices,
                          tuned_size(gemm.rows), gemm.columns, gemm.depth, taps_of(gemm),
                          name_of(gemm.input.dtype), name_of(gemm.weight_type)),
                     tilings, likely_best(tilings, encoder.capabilities(), problem));
  Dispatch dispatch = tiling.is_workgroup ? workgroup_dispatch(gemm, tiling, task, encoder)
                                          : tiled_dispatch(gemm, problem, tiling, task, encoder);
  dispatch.groups = gemm.batches * gemm.groups * ceil_div(gemm.rows, tiling.rows()) *
                    ceil_div(gemm.columns, tiling.columns());
  dispatch.buffers = {task.output.range, gemm.channels,   task.operands[kGemmResidual].range,
                      gemm.input.range,  gemm.weights,    gemm.column_values,
                      gemm.zero_points,  gemm.batch_table};
  dispatch.textures = gemm.textures;
  encoder.dispatch(std::move(dispatch));
}

}  // namespace nybble::vulkan
