// The constant operands of static_int8's layers.
#pragma once

#include "quantize/rounding.h"
#include "quantize/source_graph.h"

namespace nybble::quantize {

struct StoredOperand {
  Rounded rounded;
  int axis = 0;  // Of the scales, unless there is one.
};

struct StoredProduct {
  StoredOperand weights;
  std::optional<StoredOperand> bias;  // Absent if there is none, or if it stays in float.
};

// uint8 over its own range, as an activation would be.
StoredOperand store_as_activation(const Tensor& values);

// int8 weights with a scale for each output channel, and an int32 bias. `batch_norm`, if any, is
// folded in. Given the mean of each input channel, the bias also cancels the weights' mean error.
// Returns nothing if a value is not finite.
std::optional<StoredProduct> store_product(const SourceGraph& source, const onnx::NodeProto& node,
                                           const onnx::NodeProto* batch_norm, float input_scale,
                                           std::span<const float> input_means);

}  // namespace nybble::quantize
