// What the backend "auto" stands for: whichever of the CPU and a real GPU should run the model sooner.
#pragma once

#include "onnx/model.h"
#include "runtime/options.h"
#include "runtime/speeds.h"

namespace nybble {

// Of one run.
struct ModelWork {
  double flops = 0;
  double weight_bytes = 0;
  double transferred_bytes = 0;  // The inputs and outputs.
  double launches = 0;
};

// Where the model leaves sizes open, it takes one item of a usual length.
ModelWork typical_work(const onnx::Model& model);
double estimated_us(const ModelWork& work, DeviceKind kind, const Speeds& speeds);

// Calls `load` with the backend that the options name. For "auto" it returns why that one was chosen, and
// calls `load` again with the CPU if the GPU fails.
std::string load_on_backend(const onnx::Model& model, const SessionOptions& options,
                            const std::function<void(std::shared_ptr<Backend>)>& load);

}  // namespace nybble
