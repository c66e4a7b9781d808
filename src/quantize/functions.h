#pragma once

#include "onnx/model.h"

namespace nybble::quantize {

// The same model with each call of a local function replaced by its body, if any of them holds a product or a
// table. A function's weights differ from call to call, so they can be quantized only where it is called.
onnx::Model with_functions_inlined(onnx::Model model);

}  // namespace nybble::quantize
