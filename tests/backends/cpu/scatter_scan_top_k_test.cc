#include <cmath>

#include "backends/registry.h"
#include "support/backend_check.h"

namespace nybble {
namespace {

constexpr DType kTypes[] = {DType::F32, DType::F64, DType::I32, DType::I64};

// Few distinct values, so that ties and repeated rows are common.
Tensor coarse_tensor(Random& random, DType dtype, const Shape& shape) {
  const std::vector<int64_t> values = random_tensor(random, DType::I64, shape, -3, 3).integers();
  return Tensor::of_integers(dtype, shape, values);
}

testing::AssertionResult runs_as_reference(const Op& op, const std::vector<Tensor>& inputs) {
  Graph graph = make_graph();
  std::vector<NodeId> operands;
  for (const Tensor& input : inputs) operands.push_back(add_input(graph, "x", input.dtype(), input.shape()));
  graph.add_output("y", graph.add(op, operands));
  return matches_reference(graph, {inputs}, make_backend("cpu", {}));
}

TEST(ScatterScanTopK, Scatter) {
  Random random(1);
  for (DType dtype : kTypes) {
    for (Combining combining :
         {Combining::Replace, Combining::Add, Combining::Mul, Combining::Max, Combining::Min}) {
      for (auto [count, width] : {std::pair{0, 3}, {9, 1}, {13, 37}}) {
        const Tensor rows = coarse_tensor(random, count == 9 ? DType::I32 : DType::I64, {count});
        EXPECT_TRUE(runs_as_reference(Scatter{combining}, {random_tensor(random, dtype, {5, width}), rows,
                                                           random_tensor(random, dtype, {count, width})}));
      }
    }
  }
}

TEST(ScatterScanTopK, Scan) {
  Random random(2);
  for (DType dtype : kTypes) {
    for (int axis = 0; axis < 3; ++axis) {
      for (const Scanning scanning : {Scanning::Sum, Scanning::Product, Scanning::LogSumExp}) {
        if (scanning == Scanning::LogSumExp && !is_float(dtype)) continue;
        EXPECT_TRUE(runs_as_reference(Scan{scanning, axis}, {random_tensor(random, dtype, {3, 17, 301})}));
      }
    }
  }
}

TEST(ScatterScanTopK, TopKKeepsTiesInOrderAndNanLargest) {
  Random random(3);
  for (DType dtype : kTypes) {
    Tensor x = coarse_tensor(random, dtype, {150, 101});
    for (int64_t i = 0; i < x.size(); i += 37) x.set_real(i, NAN);
    for (int count : {1, 7, 101}) {
      for (bool largest : {false, true}) EXPECT_TRUE(runs_as_reference(TopK{count, largest}, {x}));
    }
  }
}

}  // namespace
}  // namespace nybble
