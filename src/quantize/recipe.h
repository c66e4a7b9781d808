// What differs between the schemes.
#pragma once

#include <memory>

#include "quantize/quantizer.h"
#include "quantize/source_graph.h"

namespace nybble::quantize {

// Its methods are called in the order in which they are declared.
class Recipe {
 public:
  virtual ~Recipe() = default;

  // In the graph's order. What the caller keeps in float is skipped from here on.
  std::vector<Layer> layers;

  virtual std::vector<std::string> watched() const = 0;  // The tensors that calibration should show it.
  virtual void observe(const std::string& name, const Tensor& values) = 0;
  // Rounds one layer's weights, and fills in its SNR or the reason why it must stay in float.
  virtual void prepare(size_t layer) = 0;
  // The model with those layers quantized. Cheap: it shares their weights.
  virtual onnx::Model apply(const std::vector<bool>& chosen) const = 0;
};

// Both keep references to `source` and `options`.
std::unique_ptr<Recipe> static_int8_recipe(const SourceGraph& source, const Feeds& example,
                                           const Options& options);
std::unique_ptr<Recipe> weight_only_recipe(const SourceGraph& source, const Options& options, int threads);

}  // namespace nybble::quantize
