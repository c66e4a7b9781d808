#include "quantize/weight_model.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/digest.h"
#include "base/npy.h"

namespace nybble::quantize {
namespace {

constexpr int64_t kFewestWeightsForHalfScales = 1 << 15;  // Below it, the Cast takes much of what they save.
// The largest weights of a column whose scales float16 holds well, at 4 or 8 bits.
constexpr float kSmallestPeakForHalf = 1e-3F;
constexpr float kLargestPeakForHalf = 2e4F;

// Finds out whether it is finite, and which type its scales need.
void inspect(Matrix& matrix, const Tensor& stored, const Options& options) {
  const Tensor values = convert_saved_array(stored, DType::F32);
  std::vector<float> peaks(matrix.columns());
  const int64_t width = values.shape()[1];
  float poison = 0;
  for (int64_t row = 0; row < values.shape()[0]; ++row) {
    for (int64_t i = 0; i < width; ++i) {
      const float value = values.data<float>()[row * width + i];
      float& peak = peaks[matrix.is_transposed ? row : i];
      peak = std::max(peak, std::abs(value));
      poison += 0 * value;
    }
  }
  matrix.is_finite = poison == 0;
  const bool fits_half = std::ranges::all_of(peaks, [](float peak) {
    return peak == 0 || (peak > kSmallestPeakForHalf && peak < kLargestPeakForHalf);
  });
  // Unless it may fold the Cast, ONNX Runtime's kernel for int8 inputs misses the scales and gives zeros.
  const bool may_narrow =
      fits_half && stored.size() >= kFewestWeightsForHalfScales && !options.rounds_inputs();
  if (stored.dtype() == DType::F16 || may_narrow) matrix.scale_type = DType::F16;
}

bool holds_the_same(const Matrix& table, const Matrix& head) {
  if (table.weights.dtype != head.weights.dtype || table.depth() != head.depth() ||
      table.columns() != head.columns())
    return false;
  const Tensor rows = table.weights.load();
  const Tensor other = head.weights.load();
  auto compare = [&]<class Bits>(Bits) {
    const int64_t columns = table.columns();
    const int64_t depth = table.depth();
    for (int64_t n = 0; n < columns; ++n) {
      for (int64_t k = 0; k < depth; ++k) {
        if (rows.data<Bits>()[n * depth + k] !=
            other.data<Bits>()[head.is_transposed ? n * depth + k : k * columns + n])
          return false;
      }
    }
    return true;
  };
  return rows.dtype() == DType::F32 ? compare(0.0F) : compare(uint16_t{});
}

}  // namespace

int64_t Encoding::bytes() const {
  return rounded.levels.byte_size() + rounded.scales.byte_size() +
         (rounded.zero_points ? rounded.zero_points->byte_size() : 0);
}

WeightModel::WeightModel(const SourceGraph& source, const Options& options)
    : source_(source), options_(options) {
  find_uses(source, source.nodes(), false);
  merge_equal_matrices();
  tie_tables();
  std::erase_if(matrices, [](const Matrix& matrix) { return matrix.uses.empty(); });
  for (size_t i = 0; i < matrices.size(); ++i) {
    for (size_t use : matrices[i].uses) uses[use].matrix = i;
  }
}

void WeightModel::find_uses(const SourceGraph& scope, const std::vector<onnx::NodeProto>& nodes,
                            bool is_nested) {
  for (const onnx::NodeProto& node : nodes) {
    for (const onnx::Attribute& attribute : node.attributes) {
      if (attribute.graph && options_.measure)
        find_uses(scope.nested(*attribute.graph), attribute.graph->nodes, true);
    }
    if (!is_nested && options_.scheme == Scheme::StaticInt8) continue;
    if (!is_one_of(node, {"MatMul", "Gemm", "Gather"}) || node.inputs.size() < 2) continue;
    if (scope.is_constant(node.outputs[0]) || integer_of(node, "axis", 0) != 0) continue;
    // From opset 29, A has any rank, so no one Transpose swaps its last two axes.
    if (integer_of(node, "transA", 0) != 0 && source_.model().opsets.at("") >= 29) continue;
    const std::string& name = node.inputs[is_lookup(node) ? 0 : 1];
    const std::optional<Weights> weights = scope.weights(name);
    if (!weights || weights->shape.size() != 2 || element_count(weights->shape) == 0) continue;
    if (weights->dtype != DType::F32 && weights->dtype != DType::F16 && weights->dtype != DType::BF16)
      continue;
    matrices.push_back({.name = name,
                        .weights = *weights,
                        .is_transposed = is_lookup(node) || integer_of(node, "transB", 0) != 0,
                        .uses = {uses.size()},
                        .has_product = !is_lookup(node),
                        .has_lookup = is_lookup(node)});
    uses.push_back({&node, 0, is_nested});
  }
}

// The branches of a merged decoder may each have a copy.
void WeightModel::merge_equal_matrices() {
  std::map<Digest, Matrix*> first;
  for (Matrix& matrix : matrices) {
    const Tensor values = matrix.weights.load();
    const Key key(digest_of(std::span(values.data(), values.byte_size())), values.dtype(), values.shape(),
                  matrix.is_transposed, matrix.has_lookup);
    if (const auto [found, is_new] = first.emplace(key.digest(), &matrix); is_new) {
      inspect(matrix, values, options_);
    } else {
      found->second->uses.push_back(std::exchange(matrix.uses, {})[0]);
    }
  }
}

void WeightModel::tie_tables() {
  for (Matrix& table : matrices) {
    if (table.has_product || table.depth() % options_.group_size_or_default() != 0) continue;
    for (Matrix& head : matrices) {
      if (table.uses.empty() || head.uses.empty() || !head.has_product || !holds_the_same(table, head))
        continue;
      std::ranges::copy(std::exchange(table.uses, {}), std::back_inserter(head.uses));
      head.has_lookup = true;
    }
  }
}

std::string WeightModel::input_of_all(const Matrix& matrix) const {
  std::string input;
  for (size_t use : matrix.uses) {
    const onnx::NodeProto& node = *uses[use].node;
    if (is_lookup(node)) continue;
    if (uses[use].is_nested || integer_of(node, "transA", 0) != 0 ||
        (!input.empty() && input != node.inputs[0]))
      return "";
    input = node.inputs[0];
  }
  return input;
}

}  // namespace nybble::quantize
