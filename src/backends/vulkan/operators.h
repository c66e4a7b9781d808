// The operators that the backend runs. One table says which nodes it takes and prepares them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>

#include "backends/vulkan/encoder.h"

namespace nybble::vulkan {

// Adds the dispatches for one node at one shape. It holds whatever was packed for the node.
using Kernel = std::function<void(const Task&, Encoder&)>;

// A node being compiled.
struct Preparation {
  const Device& device;
  Precision precision;
  const Graph& graph;
  const Node& node;
  std::unordered_map<NodeId, Range>& constants;  // Of the partition, as they are in the graph.

  DType operand_type() const;
  // Puts the operand among `constants` if it is one.
  void keep(size_t slot) const;
  // Empty if the operand is absent.
  Tensor constant(size_t slot) const;
  // For the device's cache of weights, to which the caller adds the layout.
  Key key_for(std::initializer_list<int> slots) const;
};

std::optional<std::string> refusal_of(const Capabilities& capabilities, const Graph& graph, const Node& node);
// The type in which a product or attention multiplies: float32, float16, bfloat16 or int8.
DType operand_type_of(const Capabilities& capabilities, Precision precision, const Graph& graph,
                      const Node& node);
Kernel prepare(const Preparation& preparation);

// Of a tensor of rank 4: its first three strides, then its first element. Zeros if it is absent.
inline Shape row_layout(const View& view) {
  // An axis of one may have any stride, which would hide that the rows are aligned.
  auto stride = [&](int axis) { return view.shape[axis] == 1 ? 0 : view.strides[axis]; };
  return view.present() ? Shape{stride(0), stride(1), stride(2), view.first} : Shape(4);
}

// ---- The kernels. Those with nothing to pack need no preparation.

void encode_copy(const Task& task, Encoder& encoder);
void encode_concat(const Task& task, Encoder& encoder);
void encode_append(const Task& task, Encoder& encoder);
void encode_gather(const Task& task, Encoder& encoder);
void encode_elementwise(const Task& task, Encoder& encoder);
void encode_reduce(const Task& task, Encoder& encoder);
void encode_pool(const Task& task, Encoder& encoder);
void encode_interpolate(const Task& task, Encoder& encoder);
void encode_pool_arg_max(const Task& task, Encoder& encoder);
void encode_roi_align(const Task& task, Encoder& encoder);
void encode_fourier(const Task& task, Encoder& encoder);
void encode_softmax(const Task& task, Encoder& encoder);
void encode_norm(const Task& task, Encoder& encoder);
void encode_scan(const Task& task, Encoder& encoder);
void encode_top_k(const Task& task, Encoder& encoder);
void encode_scatter(const Task& task, Encoder& encoder);
void encode_sample(const Task& task, Encoder& encoder);
void encode_dynamic_levels(const Task& task, Encoder& encoder);
void encode_recurrence(const Task& task, Encoder& encoder);
void encode_routed_matmul(const Task& task, Encoder& encoder);
void encode_linear_attention(const Task& task, Encoder& encoder);
Kernel prepare_attention(const Preparation& preparation);
// One task for both, if the copy only puts the heads of the attention's result first.
std::optional<Task> with_transposition(const Task& attention, const Task& copy);
Kernel prepare_gemm(const Preparation& preparation);
// Why the node's weights cannot be kept as textures, if they should be and cannot.
std::optional<std::string> texture_refusal(const Capabilities& capabilities, const Graph& graph,
                                           const Node& node);
Kernel prepare_quantized_matmul(const Preparation& preparation);

}  // namespace nybble::vulkan
