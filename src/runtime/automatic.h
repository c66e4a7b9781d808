// What the backend "auto" stands for: whichever of the CPU and a real GPU should run the model sooner.
#pragma once

#include "onnx/model.h"
#include "runtime/options.h"

namespace nybble {

// Calls `load` with the backend that the options name. For "auto" it returns why that one was chosen, and
// calls `load` again with the CPU if the GPU fails.
std::string load_on_backend(const onnx::Model& model, const SessionOptions& options,
                            const std::function<void(std::shared_ptr<Backend>)>& load);

}  // namespace nybble
