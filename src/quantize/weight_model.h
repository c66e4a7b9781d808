// The matrices that dynamic_int8 and int4 round, wherever in the model they are used.
#pragma once

#include "quantize/options.h"
#include "quantize/rounding.h"
#include "quantize/source_graph.h"

namespace nybble::quantize {

// One way to store a matrix.
struct Encoding {
  Grouping grouping;
  Rounded rounded;
  std::optional<Tensor> input_factors;  // That the product's input is multiplied by first.

  int64_t bytes() const;
};

// It is stored once, whatever names the file has for it.
struct Matrix {
  std::string name;
  Weights weights;
  bool is_transposed = false;  // Then it is [N,K], as a table is.
  std::vector<size_t> uses;
  bool has_product = false;  // If not, it is a table of int8 with a scale for each row.
  bool has_lookup = false;   // With both, it is an embedding that is tied to a head.
  bool is_finite = true;
  DType scale_type = DType::F32;
  Encoding encoding;

  int64_t depth() const { return weights.shape[is_transposed ? 1 : 0]; }
  int64_t columns() const { return weights.shape[is_transposed ? 0 : 1]; }
};

// A MatMul, Gemm or Gather.
struct MatrixUse {
  const onnx::NodeProto* node;
  size_t matrix = 0;
  bool is_nested = false;  // In the body of an If, Loop or Scan.
};

class WeightModel {
 public:
  WeightModel(const SourceGraph& source, const Options& options);

  std::vector<Matrix> matrices;
  std::vector<MatrixUse> uses;  // In the graph's order.

  // The main graph's tensor that all the matrix's products multiply along its last axis; else empty.
  std::string input_of_all(const Matrix& matrix) const;
  onnx::Model write(const std::vector<bool>& chosen) const;  // By use.

 private:
  void find_uses(const SourceGraph& scope, const std::vector<onnx::NodeProto>& nodes, bool is_nested);
  void merge_equal_matrices();
  void tie_tables();

  const SourceGraph& source_;
  const Options& options_;
};

inline bool is_lookup(const onnx::NodeProto& node) { return node.op_type == "Gather"; }

}  // namespace nybble::quantize
