#pragma once

#include "quantize/source_graph.h"

namespace nybble::quantize {

// The first opset whose DequantizeLinear has a scale for each channel.
constexpr int64_t kPerChannelOpset = 13;

bool upgrade_needs_type(const onnx::NodeProto& node);  // That of its first output.

// The same model at that opset, if its own is older. Tensors keep their names. One that `types`
// lacks is float32.
onnx::Model upgraded(const onnx::Model& model, const TensorTypes& types);

}  // namespace nybble::quantize
