#include <algorithm>

#include "backends/vulkan/operators.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

constexpr int64_t kMostParts = 32;

// A step of a decoder has a few rows and many keys, which alone would leave most of the device idle.
int64_t parts_for(int64_t groups, int64_t tiles, const Capabilities& capabilities) {
  const int64_t parts = std::min({4 * capabilities.cores / groups, tiles, kMostParts});
  return parts > 2 ? parts : 1;
}

void encode_merge(const View& results, const View& output, int64_t value_depth, Encoder& encoder) {
  const int64_t rows = results.shape[0];
  const int64_t parts = results.shape[1];
  const int64_t lanes = power_of_two_from(parts);
  encoder.dispatch({{encoder.with_subgroups(Shader::AttentionMerge, Shader::AttentionMergeSubgroup),
                     kPlainThreads,
                     {value_depth % 4 == 0, lanes}},
                    ceil_div(rows * ceil_div(value_depth, 4) * lanes, kPlainThreads),
                    {rows, value_depth, parts},
                    {output.range, results.range}});
}

}  // namespace

void encode_attention(const Task& task, Encoder& encoder) {
  const auto& op = std::get<Attention>(task.op);
  const Capabilities& capabilities = encoder.capabilities();
  const Shape& q = task.operands[0].shape;
  const Shape& v = task.operands[2].shape;
  const View& mask = task.operands[3];
  const View& kept = task.operands[4];

  Dispatch dispatch{.buffers = {task.output.range}};
  bool vector = q[3] % 4 == 0 && v[3] % 4 == 0;
  for (const View& operand : std::span(task.operands).first(4)) {
    for (int64_t value : row_layout(operand)) {
      dispatch.parameters.add(value);
      vector = vector && (&operand == &mask || value % 4 == 0);
    }
    dispatch.buffers.push_back(operand.range);
  }
  dispatch.buffers.push_back(kept.range);
  const int64_t heads_per_key = q[1] / v[1];
  for (int64_t value :
       {mask.present() ? mask.strides[3] : 0, int64_t{mask.present()}, int64_t{op.causal},
        int64_t{kept.present()}, kept.first, q[0], v[1], heads_per_key, q[2], v[2], q[3], v[3]}) {
    dispatch.parameters.add(value);
  }
  dispatch.parameters.add(op.scale);

  const int64_t rows = q[2] * heads_per_key;
  const int64_t quads = rows > 4 && q[0] * v[1] * rows >= 16 * capabilities.cores ? 2 : 1;
  const int64_t value_lanes = std::clamp<int64_t>(power_of_two_from(ceil_div(v[3], 4)), 4, 32);
  const int64_t threads =
      std::max<int64_t>(capabilities.software ? 32 : kPlainThreads, capabilities.subgroup_size);
  const int64_t groups = q[0] * v[1] * ceil_div(rows, 4 * quads) * ceil_div(v[3], 4 * value_lanes);
  const int64_t parts = parts_for(groups, ceil_div(v[2], threads), capabilities);
  dispatch.parameters.add(parts);
  dispatch.pipeline = {
      encoder.with_subgroups(Shader::Attention, Shader::AttentionSubgroup),
      threads,
      {vector, quads, value_lanes, q[3] % 16 == 0 && !capabilities.software ? 4 : 1, parts > 1}};
  dispatch.groups = groups * parts;
  if (parts == 1) return encoder.dispatch(std::move(dispatch));

  const View results = encoder.scratch(DType::F32, {task.output.size() / v[3], parts, 4 + round_up(v[3], 4)});
  dispatch.buffers[0] = results.range;
  encoder.dispatch(std::move(dispatch));
  encode_merge(results, task.output, v[3], encoder);
}

}  // namespace nybble::vulkan
