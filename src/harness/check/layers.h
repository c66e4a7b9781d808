#pragma once

#include "harness/check/stages.h"

namespace nybble::harness::check {

// Runs the model with the result of every fused kernel kept, and gives each a row. The reference
// gets the operands that the backend had, so an error shows where it is made and not after.
void compare_layers(const onnx::Model& model, const Feeds& feeds, const Row& whole, const Context& context);

}  // namespace nybble::harness::check
