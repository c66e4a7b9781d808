// What differs between the schemes.
#pragma once

#include <memory>

#include "quantize/judge.h"
#include "quantize/quantizer.h"
#include "quantize/source_graph.h"

namespace nybble::quantize {

// Its methods are called in the order in which they are declared.
class Recipe {
 public:
  virtual ~Recipe() = default;

  // In the graph's order. What the caller keeps in float is skipped from here on.
  std::vector<Layer> layers;

  virtual const onnx::NodeProto& node(size_t /*layer*/, size_t position) const = 0;  // One of its `nodes`.
  virtual void observe(const Feeds& /*sample*/) {}  // Sees each calibration sample once.
  // Rounds the weights, and fills in each layer's SNR or the reason why it must stay in float.
  // `samples` are those of the calibration samples that fitted in memory.
  virtual void prepare(std::span<const Feeds> samples) = 0;
  // Gives more precision to what harms the output most. Without samples, it can only guess.
  virtual void refine(Judge& judge, std::span<const Feeds> samples) = 0;
  // The model with those layers quantized. Cheap: it shares their weights.
  virtual onnx::Model apply(const std::vector<bool>& chosen) const = 0;
  virtual std::optional<double> int8_share() const { return {}; }

  std::vector<bool> unkept() const {
    std::vector<bool> chosen;
    for (const Layer& layer : layers) chosen.push_back(layer.kept_because.empty());
    return chosen;
  }
};

// All keep references to `source` and `runner`.
std::unique_ptr<Recipe> static_int8_recipe(const SourceGraph& source, const Feeds& example,
                                           const Runner& runner);
// For static_int8 it covers only the insides of If, Loop and Scan, which calibration cannot see.
std::unique_ptr<Recipe> weight_only_recipe(const SourceGraph& source, const Runner& runner);

}  // namespace nybble::quantize
