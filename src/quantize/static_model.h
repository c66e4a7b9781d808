// What static_int8 knows about a model, and the ways in which it can write that out.
#pragma once

#include <set>

#include "quantize/static_layers.h"
#include "quantize/static_weights.h"
#include "quantize/statistics.h"

namespace nybble::quantize {

// Each channel of an activation is divided by a factor before it is rounded, and the weights that meet it are
// multiplied by that. A few loud channels then no longer set the step for all (SmoothQuant).
struct Smoothing {
  std::vector<float> factors;
  Tensor forth, back;  // The reciprocals and the factors, shaped to broadcast.
};

// A tensor that may be rounded to uint8. Those that hold only values picked from it share this.
struct Activation {
  Histogram histogram;
  std::optional<Tensor> scale, zero_point;  // Once it is settled.
  double noise_share = 0;
  int64_t elements = 0;  // Over all samples.
  std::optional<Smoothing> smoothing;

  void set_range(Range range) {
    scale.emplace(DType::F32, Shape{}).set_real(0, range.scale());
    zero_point.emplace(DType::U8, Shape{}).set_integer(0, range.zero_point());
  }
};

using StoredOperands = std::map<size_t, StoredOperand>;  // By input slot.

// What a search leaves in float.
struct Spared {
  std::set<std::string> activations;
  std::set<size_t> constants;  // By layer.
};

// What is rounded in one written model.
struct StaticPlan {
  std::vector<bool> rewritten;  // By layer, as is the next. Such a layer reads and writes what is rounded.
  std::vector<bool> stores;     // Whether its constants are integers.
  std::set<std::string> rounded;
};

struct StaticModel {
  const SourceGraph* source;
  const TensorTypes* types;
  StaticLayers found;
  std::map<std::string, Activation> activations;
  // By layer. The second has the weights for a smoothed input.
  std::vector<StoredOperands> stored, stored_smoothed;

  size_t size() const { return found.layers.size(); }
  const onnx::NodeProto& node(size_t layer) const { return source->nodes()[found.layers[layer].nodes[0]]; }
  const onnx::NodeProto* batch_norm(size_t layer) const;
  const std::string& output(size_t layer) const;
  std::vector<std::string> inputs(size_t layer) const;  // Without the constants.
  const std::string& owner(const std::string& name) const { return found.scale_owner(name); }
  const Activation& activation(const std::string& name) const { return activations.at(owner(name)); }
  bool has_weights(size_t layer) const;  // Whether it multiplies an activation by a constant.
  // Runtimes have integer kernels with a float result for MatMul and Gemm, but not for the others.
  bool may_output_float(size_t layer) const { return is_one_of(node(layer), {"MatMul", "Gemm"}); }
  double multiply_adds(size_t layer) const;  // Over all samples; 0 unless it is a product.

  StaticPlan plan(const std::vector<bool>& chosen, const Spared& spared) const;
  bool is_integer(size_t layer, const StaticPlan& plan) const;  // Whether all its operands are rounded.
  double int8_share(const StaticPlan& plan) const;
};

onnx::Model write_static(const StaticModel& model, const StaticPlan& plan);

}  // namespace nybble::quantize
