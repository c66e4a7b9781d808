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

// Where the weight between an output channel and an input channel lies in a Conv's or a matrix's weights.
struct WeightLayout {
  WeightLayout(const onnx::NodeProto& node, const Shape& shape);

  int64_t first_input(int64_t output) const { return output / (outputs / groups) * inputs; }
  // Of the first tap. `input` counts from the output's first.
  int64_t position(int64_t output, int64_t input) const {
    return outputs_first ? (output * inputs + input) * taps : input * outputs + output;
  }

  bool outputs_first;
  int64_t groups, outputs, inputs, taps;  // `inputs` are those of one group.
};

// What calibration found. The lists are by channel, and may be empty.
struct ProductInput {
  float scale = 1;
  std::vector<float> means;
  std::vector<float> factors;  // That it is divided by.
};

Tensor folded_weights(const SourceGraph& source, const onnx::NodeProto& node,
                      const onnx::NodeProto* batch_norm);

// int8 weights with a scale for each output channel, and an int32 bias. `batch_norm`, if any, is
// folded in. Given the input's means, the bias also cancels the weights' mean error.
// Returns nothing if a value is not finite.
std::optional<StoredProduct> store_product(const SourceGraph& source, const onnx::NodeProto& node,
                                           const onnx::NodeProto* batch_norm, ProductInput input);

}  // namespace nybble::quantize
