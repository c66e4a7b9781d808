// The inner loops of convolutions and matrix products.
//
// Every form of product works in 4-byte lanes. One step multiplies a lane of input, which holds one
// float, two 16-bit numbers or four bytes, by a lane of weights and adds the result to a lane of sums.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "kernels/cpu/conv/chain_kernels.h"

namespace nybble::cpu {

constexpr int64_t kLaneBytes = 4;

// Consecutive steps of an input row, from `offset` bytes past its start.
struct Segment {
  int64_t offset;
  int64_t steps;
};

struct Finishing;
struct SparseKernels;

// Some input rows by one panel of weights, which has `vectors` vectors of lanes for each step.
struct PanelGemm {
  const std::byte* const* rows;
  int64_t row_count;
  const Segment* segments;
  int64_t segment_count;
  int64_t row_step = kLaneBytes;  // In bytes, as are the other steps.
  const std::byte* weights;
  int64_t weight_step;
  int64_t vectors;
  const void* start = nullptr;  // What the sums start from, or null for zero.
  int64_t start_stride = 0;     // In lanes, as are the other strides.
  void* sums;
  int64_t sums_stride;
  // Weights that will be needed later, fetched a little at each step of each register tile.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_step = 0;
  // For multiply_and_finish, whose `sums` are the output.
  const Finishing* finishing = nullptr;
  int64_t first_column = 0;
  const float* residual = nullptr;  // Laid out as the output is.
};

// sums[p][c] = start[c] + the sum over t of taps[t][p * pixel_stride + c] * weights[t][c].
struct DepthwiseConv {
  const std::byte* const* taps;
  int64_t tap_count;
  int64_t pixel_stride;
  int64_t pixels;
  int64_t channels;  // A multiple of the vector length, and the stride of weights and sums.
  const std::byte* weights;
  const void* start;
  void* sums;
  bool slides;  // Taps come in threes, each a pixel stride after the last.
};

// A few neighbouring output pixels of a float convolution whose groups lie within a vector.
struct NarrowConv {
  static constexpr int64_t kFewestPixels = 5, kMostPixels = 8;

  // For each row of the window, the input pixels that a whole tile reads. Padding points to zeros.
  const float* const* inputs;
  int64_t window_rows;
  int64_t pixels;    // That are stored.
  int64_t channels;  // At least a vector. The last vector overlaps the one before it.
  // By vector, row of the window, channel of the group, column of the window and lane.
  const float* weights;
  const Finishing* finishing;
  const float* residual;
  float* output;
  // In bytes: what a later tile will read and write, to be fetched meanwhile.
  const std::byte *later_input, *later_output;
};
using NarrowKernel = void (*)(const NarrowConv& product);

// Runs of `count` elements, `stride` elements apart.
struct InputRuns {
  const std::byte* first;
  int64_t runs, stride, count;
};

// The 36 positions of a transformed tile, `stride` bytes apart.
struct Planes {
  std::byte* first;
  int64_t stride;
};

// Part of a panel of packed 3x3 weights. `steps` counts them as transformed, `step_bytes` as packed.
struct WinogradWeights {
  const std::byte* first;
  int64_t tap_bytes, step_bytes;
  int64_t steps, vectors;
};

// Transformed pixels, of `pixel_bytes`, are whole vectors. Weights become a panel in each plane.
struct WinogradKernels {
  // Integer sums are exact if their magnitude is below this.
  static constexpr int64_t kIntegerLimit = 1 << 25;

  // Transformed integers are int16, so a lane of four bytes becomes two, at twice the cost.
  int64_t growth;
  void (*multiply)(const PanelGemm& product);
  void (*input)(const std::byte* tile, int64_t row_bytes, int64_t pixel_bytes, int32_t zero_point,
                Planes planes);
  void (*weights)(const WinogradWeights& packed, Planes planes);
  void (*output)(Planes planes, int64_t pixel_bytes, int64_t row_bytes, std::byte* tile);
  // Only for floats. The largest size among the elements, which is infinite if one is NaN; and whether each
  // of some pixels has a channel of at least a size.
  float (*peak)(const InputRuns& input) = nullptr;
  bool (*all_reach)(const std::array<const std::byte*, 4>& pixels, int64_t channels, float size) = nullptr;
};

// For each of `row_count` rows, `length` bytes at each of some offsets.
struct ScatteredRows {
  const std::byte* const* rows;
  int64_t row_count;
  const int64_t* offsets;
  int64_t offset_count;
  int64_t length;
  float weight_scale = 1;  // What float16 weights were multiplied by.
};

// Float16 kernels also add in that type. So weights and input rows are scaled by powers of two, to sizes at
// which a run of products neither overflows nor vanishes. A flat row starts with a lane that undoes both.
struct Float16Ranges {
  static constexpr int kWeightExponent = 4, kInputExponent = 6;  // Sizes stay below these powers of two.
  static constexpr int64_t kRunSteps = 32;

  // The limit keeps the product of two scales finite.
  static float scale_for(float peak, int exponent) {
    constexpr int kLimit = 63;
    return std::isnormal(peak)
               ? std::ldexp(1.0F, std::clamp(exponent - 1 - std::ilogb(peak), -kLimit, kLimit))
               : 1;
  }
};

// Multiplies squares of kSide rows and steps, so it reads and writes up to the next multiple of both. Rows
// must be evenly spaced. Segments hold whole squares, or there is one that is followed by zeros. A thread
// claims the unit first.
struct MatrixUnit {
  static constexpr int64_t kSide = 16;

  void (*claim)();
  void (*multiply)(const PanelGemm& product);
  void (*release)();
};

struct GemmKernels {
  DType operands = DType::I8;  // Float32, float16, bfloat16, or int8 for any integers.
  int64_t lanes;               // In a vector.
  int64_t panel_vectors;       // In the widest panel.
  int64_t tile_rows;           // That are held in registers beside the widest panel.
  int64_t lane_depth;          // Elements in a lane.
  bool signed_input;           // Whether input bytes are taken as int8. Weight bytes always are.
  void (*multiply)(const PanelGemm& product);
  // For one row and a panel of 16-bit floats, which are widened in the registers.
  void (*multiply_float16)(const PanelGemm& product) = nullptr;
  void (*multiply_bfloat16)(const PanelGemm& product) = nullptr;
  // Finishes in the registers. Float sums become floats, in whole vectors. Integer sums become bytes, in
  // whole panels, and are only scaled, shifted and clamped.
  void (*multiply_and_finish)(const PanelGemm& product) = nullptr;
  void (*depthwise)(const DepthwiseConv& product) = nullptr;
  // Only for floats. Null if there is none for such a window.
  NarrowKernel (*narrow_conv)(int64_t group_channels, int64_t width, int64_t stride,
                              int64_t tile_pixels) = nullptr;
  void (*expand)(const Expansion& expansion) = nullptr;  // Only where chains can be faster.
  // Only for floats: square windows of 3 or 5, at a stride of 1 or 2.
  FilterKernel (*filter)(int64_t size, int64_t stride) = nullptr;
  FilterKernel pool_planes = nullptr;  // The largest size in each window of 3, at a stride of 2.
  void (*gate)(const GatedSteps& steps) = nullptr;
  // Both put input in the form that lanes hold, after an exclusive or of each byte with `flip`. `stage`
  // joins runs end to end; `stack` fills each lane from one position of `lane_depth` rows.
  void (*stage)(const InputRuns& input, uint8_t flip, std::byte* output) = nullptr;
  void (*stack)(const std::byte* const* rows, int64_t count, uint8_t flip, std::byte* output);
  // For a matrix unit, and for 16-bit floats, which it rounds from float32. Pads each run to whole lanes.
  void (*flatten)(const ScatteredRows& input, std::byte* output, int64_t row_bytes) = nullptr;
  // Turns int8 weights into int16. Only where lanes hold two.
  void (*widen)(const std::byte* weights, int64_t count, std::byte* output) = nullptr;
  // start[r][c] = offsets[c] - zero_points[c] * row_sums[r * lanes], for whole vectors of columns.
  void (*offset_rows)(const int32_t* offsets, const int32_t* zero_points, const int32_t* row_sums,
                      int64_t rows, int64_t columns, int32_t* start) = nullptr;
  const WinogradKernels* winograd = nullptr;  // Only where it can be faster.
  const SparseKernels* sparse = nullptr;      // Likewise.
  const MatrixUnit* matrix_unit = nullptr;

  int64_t panel_width() const { return lanes * panel_vectors; }
};

// The arithmetic between a sum and its stored value. Bytes are flipped to be unsigned.
struct Finishing {
  const float* scales = nullptr;  // By column, readable to a whole vector. Null for 1.
  const float* biases = nullptr;  // Likewise; null for 0.
  bool rounds_early = false;      // Then y = round(clamp(y, early_low, early_high)) * early_scale.
  float early_low = 0, early_high = 0, early_scale = 1;
  float residual_scale = 1;
  int32_t residual_zero_point = 0;
  uint8_t residual_flip = 0;
  float low = 0, high = 0;
  bool fits_int32 =
      false;  // Whatever the sums. Then it is enough to clamp bytes, four times as many at once.
  int32_t zero_point = 0;
  uint8_t low_byte = 0, high_byte = 0;  // `low` and `high`, rounded and with the zero point.
  uint8_t flip = 0;
};

// Strides count elements. Rows of sums are readable to a whole vector.
struct SumBlock {
  void* sums;
  int64_t sums_stride;
  int64_t rows, columns;
  int64_t first_column;  // Into the scales and biases.
  const void* residual;
  int64_t residual_stride;
  void* output;
  int64_t output_stride;
};

enum class Stored { Nothing, Floats, Bytes };
using FinishKernel = void (*)(const Finishing& finishing, const SumBlock& block);

struct FinishKernels {
  // Float sums take no residual of bytes, and none at all when the output is bytes.
  FinishKernel (*choose)(bool integer_sums, Stored residual, Stored output);
};

}  // namespace nybble::cpu
