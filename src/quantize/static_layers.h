// Decides which parts of a graph static_int8 covers.
#pragma once

#include <map>

#include "quantize/quantizer.h"
#include "quantize/source_graph.h"

namespace nybble::quantize {

struct StaticLayers {
  std::vector<Layer> layers;
  // For a tensor that holds only values picked from another: that one, whose scale it shares.
  std::map<std::string, std::string> scale_owners;

  const std::string& scale_owner(const std::string& name) const;
};

StaticLayers find_static_layers(const SourceGraph& source, const TensorTypes& types);

bool is_coverable(const onnx::NodeProto& node);  // By its operator alone. `types` must have its inputs.
bool is_gemm(const onnx::NodeProto& node);
size_t operand_count(const onnx::NodeProto& node);  // How many of its first inputs are quantized.

}  // namespace nybble::quantize
