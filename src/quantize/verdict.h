// Decides whether a quantized model is of any use.
#pragma once

#include "quantize/quantizer.h"
#include "quantize/source_graph.h"

namespace nybble::quantize {

// Both are empty if there is no such problem, and else one line that gives the cause.
std::string why_unchanged(const Report& report, const onnx::Model& source, const Options& options);
// `own_noise` is that between two runs of the float model.
std::string why_ruined(const Report& report, double own_noise, const Options& options);

}  // namespace nybble::quantize
