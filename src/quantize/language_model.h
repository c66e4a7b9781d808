// Samples for a model that reads tokens.
#pragma once

#include "quantize/judge.h"
#include "quantize/samples.h"

namespace nybble::quantize {

// Whether it takes `input_ids`, and only such other inputs as follow from them: masks, positions and pasts.
bool takes_plain_tokens(const onnx::Model& model);
bool can_generate_text(const onnx::Model& model);

// Where a sample is only token ids, each row becomes a sample with the other inputs filled in, and a long one
// several. Other samples pass unchanged.
Samples completing_tokens(Samples samples, const onnx::Model& model);

// Seeded text that the model writes itself, as plain token ids.
Samples generated_text(const onnx::Model& model, const Runner& runner);
Feeds random_tokens(const onnx::Model& model);  // With the other inputs filled in.

}  // namespace nybble::quantize
