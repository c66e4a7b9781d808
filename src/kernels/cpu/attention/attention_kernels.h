// Attention on the CPU, without the matrix of scores.
//
// A *block* is a few queries that share their keys: neighbouring tokens of one head or, in a decoder's step,
// the heads of one group. The caller cuts the keys down to those that the block's window reaches, so the
// rest cost nothing. The kernel walks them a *tile* at a time, and for each tile it
//   1. *scores*: multiplies queries by keys, and applies the cap, the mask, the window and the bias;
//   2. *weighs*: takes exp(score - maximum), with the largest score so far as the maximum;
//   3. *mixes*: adds the weighted values to the output, first shrinking it if the maximum grew.
// The maximum and the sum of the weights are a query's *total*, by whose sum the output is divided at the
// end. Totals also let threads take *pieces* of one query's keys, and join their outputs afterwards.
//
// With many queries, each vector lane holds a query, and both products run on the GEMM kernel. With few,
// the lanes run along the depth of a head. Many queries may also multiply in bfloat16.
//
// A hidden key gets a weight of 0, which stops any finite value but not a NaN or an infinity. Testing each
// would slow the mixing, so a query whose output is not finite is done again, *carefully*, skipping them.
#pragma once

#include <cstdint>

#include "kernels/cpu/gemm/gemm_kernels.h"

namespace nybble::cpu {

// Strides count elements.
struct AttentionBlock {
  struct Rows {
    const float* first;
    int64_t stride;
  };
  // An entry for each query and key. It may be null.
  template <class T>
  struct Grid {
    const T* first;
    int64_t stride;
    int64_t key_stride;  // 0 or 1.

    const T* at(int64_t query, int64_t key) const { return first + query * stride + key * key_stride; }
  };
  struct Total {
    float maximum;  // Of the scores.
    float sum;      // Of exp(score - maximum).
  };

  // The keys and values once more, in 16 bits. Rows are readable, and zero past their ends, as far as a
  // matrix unit reads. Strides are in bytes.
  struct Halves {
    const GemmKernels* kernels = nullptr;  // Whose matrix unit, if any, is claimed.
    const std::byte *keys, *values;        // The values have a row for each channel.
    int64_t key_stride, value_stride;
  };

  Rows q, k, v;
  Halves halves;
  Grid<float> bias;
  Grid<uint8_t> mask;
  float* output;
  int64_t output_stride;
  int64_t queries, keys, depth, width;
  int64_t begin, end;  // The first query's window, which may reach past the keys. It moves on by one a query.
  float scale;
  float softcap;  // 0 for none.
  float fill;     // The score where the mask is false.
  bool hides;     // Whether the mask and the bias hide keys, and do not only change their scores.
  bool guarded;   // A score that is NaN or plus infinity makes all of the query's weights 0.
  float blind;    // What the output is multiplied by if the weights' sum is 0.
  Total start;    // Before any key: that of the sink.
  // If given, each query's total goes here, and its output is not divided by the sum.
  Total* totals = nullptr;

  float factor_for(float sum) const { return sum > 0 ? 1 / sum : guarded ? 0 : sum == 0 ? blind : sum; }
};

struct AttentionKernels {
  int64_t max_queries;  // In a block.
  int64_t (*scratch_bytes)(int64_t depth, int64_t width);
  void (*attend)(const AttentionBlock& block, void* scratch);
};

// Linear attention over all tokens, for some columns of one head's state. ir/attention_ops.h has the formula.
struct Recurrence {
  struct Tokens {
    const float* first;
    int64_t stride;

    const float* at(int64_t token) const { return first + token * stride; }
  };

  Tokens q, k, v, decay, rate;  // The rate may be null.
  int64_t decay_step;           // From row to row of the state: 0 or 1.
  int64_t tokens, depth;
  int64_t width, columns;  // Of the whole state, and of this part.
  int64_t readers;         // Query heads, whose queries follow each other, as do their outputs.
  float scale;
  const float* initial;  // Null for zeros.
  float* saved;          // Takes the state after token `first_saved` and each later one, or else the initial.
  int64_t saved_stride, first_saved;
  float* output;
  int64_t output_stride;
};

struct LinearAttentionKernels {
  int64_t max_columns;  // The scratch has that many floats for each row.
  void (*recur)(const Recurrence& work, void* scratch);
};

}  // namespace nybble::cpu
