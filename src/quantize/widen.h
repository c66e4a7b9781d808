#pragma once

#include "onnx/model.h"

namespace nybble::quantize {

// A float16 or bfloat16 model that computes in float32, which integer kernels need around them. Its inputs,
// outputs and stored weights keep their types. Any other model, and one with subgraphs, comes back as it is.
onnx::Model widened(onnx::Model model);

}  // namespace nybble::quantize
