// Turns a model with past and present tensors into a graph that keeps them in place.
#pragma once

#include "ir/graph.h"
#include "onnx/model.h"

namespace nybble {

// The first inputs of a decoder's graph. Those that stood for the past follow, and nothing reads them.
enum DecoderInput : uint8_t {
  kTokensInput,    // [1,tokens]
  kPositionInput,  // Only its shape counts.
};

// For a step that follows `position` tokens.
inline Tensor position_tensor(int64_t position) { return {DType::U8, {position, 0}}; }

// The one output is float32 logits: [1,tokens,vocabulary] with `all_logits`, else those of the last token.
Graph import_decoder(const onnx::Model& model, int64_t capacity, bool all_logits);

}  // namespace nybble
