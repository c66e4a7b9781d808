// The operators that mix the tokens of a sequence.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/floats.h"

namespace nybble {

// There are B sequences, H query heads, G key heads, S queries and T keys. Head h uses key head h / (H/G).
enum AttentionOperand : uint8_t {
  kAttentionQ,      // [B,H,S,D]
  kAttentionK,      // [B,G,T,D]
  kAttentionV,      // [B,G,T,E]
  kAttentionBias,   // Optional, of rank 4, broadcasting to [B,H,S,T].
  kAttentionMask,   // Optional bool, likewise.
  kAttentionSpans,  // Optional int32 [B,kSpanFields]. Without it, each sequence's is {T - S, T, S}.
  kAttentionSinks,  // Optional [H]: the score of one more key, which every query sees and whose value is 0.
  kAttentionOperandCount,
};

// Keys and values have one type, which may be narrower than the queries'. If it is int8, a row has levels,
// a multiple of four of them, and then their float32 scale. The bias and the sinks are never 16-bit.
constexpr int64_t kRowScaleBytes = 4;
template <class Size>
Size values_in_row(DType dtype, const Size& size) {
  return dtype == DType::I8 ? size - kRowScaleBytes : size;
}

// A span says where a sequence's queries lie among its keys, and how many of each are not padding.
enum SpanField : uint8_t {
  kSpanPosition,  // Query s lies at key position + s. It may be negative.
  kSpanKeys,      // Held to between 0 and T.
  kSpanQueries,   // Held to between 0 and S. Later queries give zeros.
  kSpanFields,
};

// What a query gives if its softmax is undefined. In a sequence with no keys, it always gives zeros.
enum class UndefinedSoftmax {
  Zeros,    // Where it sees no key, or only scores of minus infinity.
  Nan,      // In the same cases.
  Guarded,  // Its weights are zeros, also where a score is NaN or plus infinity.
};

// softmax(cap(q k^T * scale) + bias) v, as [B,S,H,E], the order in which models use it.
//
// A key is hidden from a query at position p if it is past the span's count or outside
// [p - left_window, p + right_window], if its mask is false, or if its bias is minus infinity. A hidden key
// never counts, even if it or its value is NaN or infinite.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  static constexpr int64_t kUnbounded = 1 << 30;  // The widest window.

  float scale = 1;
  int64_t left_window = kUnbounded;
  int64_t right_window = kUnbounded;  // 0 is causal.
  float softcap = 0;                  // If above 0, cap(x) = softcap * tanh(x / softcap).
  UndefinedSoftmax undefined = UndefinedSoftmax::Zeros;
  // For attention that a file spells out, where masking is only arithmetic. The mask and the bias then hide
  // nothing: where the mask is false, this takes the place of cap(...).
  std::optional<float> fill;
  FloatTypes floats;
};

// There are B sequences of T tokens, and H heads that each keep a state of D rows and E columns. Queries and
// keys may have fewer heads, which neighbouring states then share. Queries may also have more, which then
// share a state. All are float32.
enum LinearAttentionOperand : uint8_t {
  kLinearQ,      // [B,T,query heads,D]
  kLinearK,      // [B,T,key heads,D]
  kLinearV,      // [B,T,H,E]
  kLinearState,  // Optional [B,H,D,E]; else zeros.
  kLinearDecay,  // Optional [B,T,H,1] or [B,T,H,D].
  kLinearRate,   // Optional [B,T,H].
  kLinearOperandCount,
};

// For each token in turn, skipping what is absent:
//   state = decay * state
//   v = rate * (v - k state)
//   state = state + outer(k, v)
//   y = scale * q state
// The output is one vector. First come the states after the last `snapshots` tokens, as [snapshots,B,H,D,E],
// with zeros where there is no such token, except that the last is always the final state. Then comes y, as
// [B,T,max(query heads,H),E].
struct LinearAttention {
  static constexpr std::string_view kName = "LinearAttention";
  static constexpr int64_t kEveryToken = 0;  // Stands for max(T, 1) snapshots.

  float scale = 1;
  int64_t snapshots = 1;
};

enum SampleField : uint8_t {
  kSampleTemperature,
  kSampleTopK,  // 0 keeps all.
  kSampleTopP,
  kSampleMinP,
  kSamplePenalty,
  kSampleDraw,  // At least 0, and below 1.
  kSampleFields,
};

// Chooses a token for each row of float32 logits [B,V], as int32 [B]. The other operands are float32
// settings [B,kSampleFields], and uint32 [B,W] with a bit for each token that is penalised. W may be 0.
//
// The penalty divides a positive logit and multiplies a negative one. At a temperature of 0 the first of the
// largest is then chosen. Else each has a weight of exp((logit - largest) / temperature). The top k are kept,
// of those the fewest that hold top p of their sum, and of those the ones of at least min p; equal weights
// stay together. The choice is the first at which the running sum passes the draw's share of the total.
// It is -1 if a logit is NaN or the largest is infinite.
struct Sample {
  static constexpr std::string_view kName = "Sample";
};

}  // namespace nybble
