// Shorthand for adding nodes. Views and reshapes that change nothing add no node.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace nybble {

// A negative size is unknown until the model runs.
NodeId add_input(Graph& graph, std::string name, DType dtype, const Shape& shape);
NodeId add_constant(Graph& graph, const Tensor& tensor);
NodeId add_scalar(Graph& graph, DType dtype, double value);
NodeId add_sizes(Graph& graph, DType dtype, const Shape& shape, Dims values);

NodeId reshape(Graph& graph, NodeId x, Dims dims);
NodeId with_rank(Graph& graph, NodeId x, int rank);                  // Prepends axes of size 1.
NodeId along_axis(Graph& graph, NodeId vector, int axis, int rank);  // [C] to [1,C,1,1].
Copy identity_view(const Dims& dims);
NodeId view(Graph& graph, NodeId x, Copy copy);
NodeId transpose(Graph& graph, NodeId x, const std::vector<int>& permutation);
NodeId move_axis(Graph& graph, NodeId x, int from, int to);
NodeId slice(Graph& graph, NodeId x, int axis, const Dim& start, const Dim& size, const Dim& step = 1);
NodeId expand(Graph& graph, NodeId x, const Dims& dims);

// numpy's broadcasting.
Dims broadcast_dims(Graph& graph, const Dims& a, const Dims& b);
// Gives `x` the rank of `dims`, with each axis 1 or equal to that of `dims`.
NodeId align_to(Graph& graph, NodeId x, const Dims& dims);

// One instruction on operands that broadcast. Cast and Quantize need the result's type.
NodeId apply(Graph& graph, Opcode opcode, std::vector<NodeId> operands, std::optional<DType> result = {});
NodeId apply(Graph& graph, Opcode opcode, NodeId x, double scalar);
NodeId cast(Graph& graph, NodeId x, DType dtype);

// `axes` are distinct and not negative. They stay, with size 1.
NodeId reduce(Graph& graph, Reduction reduction, NodeId x, std::vector<int> axes);
// Adds a product with every slot but the first two absent.
NodeId add_gemm(Graph& graph, Op op, NodeId input, NodeId weights);

}  // namespace nybble
