// Products with 4-bit or 8-bit weights that are quantized in groups and stay packed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/gemm/gemm_kernels.h"

namespace nybble::cpu {

constexpr int64_t kGroupPanelVectors = 2;

// The columns of kGroupPanelVectors vectors. Each group has a scale for each column, then steps of
// one lane for each column. Byte j of a lane holds weight j of the step; with 4 bits, its high half
// holds weight j + 4.
struct GroupPanel {
  const std::byte* data;
  const void* zero_points;  // By group, then column. Null for the middle of the range.
  Stored zero_point_type;
  bool half_scales;  // Float16 rather than float32.
  int bits;
  int64_t groups;
  int64_t group_size;
};

// What a product needs to know about one block of an input row, beside its elements.
struct InputBlock {
  float scale;  // Of int8 elements.
  union {
    int32_t negated_sum;  // Of int8 elements.
    float float_sum;
  };
};

struct GroupGemm {
  GroupPanel panel;
  const std::byte* input;    // As PackedGemmKernels::prepare leaves it.
  int64_t input_stride;      // In bytes.
  const InputBlock* blocks;  // By block, then row.
  int64_t blocks_stride;
  int64_t block_size;
  int64_t rows;
  float* sums;
  int64_t sums_stride;
  const std::byte* prefetch;
  int64_t prefetch_lines;  // For each block of each register tile.
};

struct InputRow {
  const float* values;
  int64_t count;
  int64_t padded_count;  // Whole groups; what lies past `count` becomes zero.
  int64_t block_size;
  int bits;
};

struct PackedGemmKernels {
  int64_t element_size;  // Of prepared input.
  int64_t largest_block;
  int64_t tile_rows;

  void (*prepare)(const InputRow& row, std::byte* output, InputBlock* blocks, int64_t blocks_stride);
  void (*multiply)(const GroupGemm& product);
};

struct FloatGroupKernels {
  PackedGemmKernels few_rows;
  // Writes weights [first, first + count) as rows of `width` floats, a whole number of vectors.
  // `first` is a multiple of 8, and `count` is rounded up to one.
  void (*expand)(const GroupPanel& panel, int64_t first, int64_t count, float* output, int64_t width,
                 int64_t stride);
};

}  // namespace nybble::cpu
