// Kernels that move or summarise arrays. Strides count elements.
#pragma once

#include <array>
#include <cstdint>

namespace nybble::cpu {

// output[c][r] = input[r][c].
struct Transposition {
  const void* input;
  int64_t input_stride;
  void* output;
  int64_t output_stride;
  int64_t rows, columns;
};

struct LayoutKernels {
  std::array<void (*)(const Transposition&), 4> by_size;  // Elements of 1, 2, 4 and 8 bytes.

  void transpose(int64_t element_size, const Transposition& work) const {
    by_size[__builtin_ctzll(element_size)](work);
  }
};

struct RowNorm {
  const float* scale;  // May be null, as may the bias.
  const float* bias;
  float epsilon;
  bool centred;
};

// real = ((stored ^ flip) - zero_point) * scale. Flipping the top bit makes an int8 unsigned.
struct Levels {
  float scale = 1;
  float zero_point = 0;
  uint8_t flip = 0;
};

// The taps of one output pixel that lie inside the input.
struct PoolWindow {
  const void* first;
  int64_t rows, row_stride;
  int64_t columns, column_stride;
  int64_t channels;
  float divisor;  // Of an average.
  Levels levels;  // Of an average of bytes.
};
using PoolKernel = void (*)(const PoolWindow& window, void* output);

struct Reducer {
  double (*row)(const void* input, Levels levels, int64_t count);
  void (*columns)(const void* input, Levels levels, int64_t rows, int64_t stride, int64_t columns,
                  double* results);
};

// For each of `columns`, the row of its first NaN, or else of its first extreme. There are 1 to 2^31 - 1.
using PositionFinder = void (*)(const float* input, int64_t rows, int64_t stride, int64_t columns,
                                int64_t* positions);

// output[n][i] = sum over t of weights[t][n] * input[positions[t][n]][i].
struct Interpolation {
  const float* input;
  const int32_t* positions;
  const float* weights;
  int64_t taps, tap_stride;
  int64_t slices, inner;
  float* output;
  bool largest = false;  // The largest term, in place of the sum.
};

// One output row of PoolArgMax.
struct WindowRow {
  const float* plane;
  int64_t first, rows, row_stride;  // The positions of the input rows that the windows meet.
  int64_t width, size, stride, dilation, pad;
  int64_t outputs;
  int32_t* positions;
};

struct ReductionKernels {
  struct Reducers {
    Reducer sum, max, min;
  };
  Reducers of_floats, of_levels;
  PositionFinder arg_max, arg_min;
  void (*softmax)(const float* input, int64_t count, bool logarithm, float* output);
  void (*normalize)(const float* input, int64_t count, const RowNorm& norm, float* output);
  PoolKernel average_pool, average_pool_of_levels, max_pool, max_pool_u8, max_pool_i8;
  void (*quantize)(const float* input, int64_t count, Levels levels, uint8_t* output);
  void (*interpolate)(const Interpolation& work);
  void (*pool_arg_max)(const WindowRow& row);
};

}  // namespace nybble::cpu
