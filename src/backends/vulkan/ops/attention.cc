#include <algorithm>
#include <bit>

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

int64_t key_stride_of(const View& grid) { return grid.present() ? grid.strides[3] != 0 : -1; }

void encode_merge(const Attention& op, const View& results, const View& output, Encoder& encoder) {
  const int64_t value_depth = output.shape[3];
  const int64_t rows = results.shape[0];
  const int64_t parts = results.shape[1];
  const int64_t lanes = power_of_two_from(parts);
  encoder.dispatch({{encoder.with_subgroups(Shader::AttentionMerge, Shader::AttentionMergeSubgroup),
                     kPlainThreads,
                     {value_depth % 4 == 0, lanes, static_cast<int64_t>(op.undefined)}},
                    ceil_div(rows * ceil_div(value_depth, 4) * lanes, kPlainThreads),
                    {rows, value_depth, parts},
                    {output.range, results.range}});
}

}  // namespace

void encode_attention(const Task& task, Encoder& encoder) {
  const auto& op = std::get<Attention>(task.op);
  const Capabilities& capabilities = encoder.capabilities();
  const Shape& q = task.operands[kAttentionQ].shape;
  const Shape& v = task.operands[kAttentionV].shape;
  const View& spans = task.operands[kAttentionSpans];
  const View& sinks = task.operands[kAttentionSinks];

  Dispatch dispatch{.buffers = {task.output.range}};
  for (const View& operand : task.operands) dispatch.buffers.push_back(operand.range);
  bool vector = q[3] % 4 == 0 && v[3] % 4 == 0;
  for (const int slot : {kAttentionQ, kAttentionK, kAttentionV, kAttentionBias, kAttentionMask}) {
    for (int64_t value : row_layout(task.operands[slot])) {
      dispatch.parameters.add(value);
      vector = vector && (slot > kAttentionV || value % 4 == 0);
    }
  }
  const int64_t heads_per_key = q[1] / v[1];
  for (int64_t value : {spans.first, spans.present() ? spans.strides[0] : 0, sinks.first, q[0], v[1],
                        heads_per_key, q[2], v[2], q[3], v[3]}) {
    dispatch.parameters.add(value);
  }
  dispatch.parameters.add(op.scale);

  const int64_t rows = q[2] * heads_per_key;
  const int64_t quads = rows > 4 && q[0] * v[1] * rows >= 16 * capabilities.cores ? 2 : 1;
  const int64_t value_lanes = std::clamp<int64_t>(power_of_two_from(ceil_div(v[3], 4)), 4, 32);
  const int64_t threads =
      std::max<int64_t>(capabilities.software ? 32 : kPlainThreads, capabilities.subgroup_size);
  const int64_t groups = q[0] * v[1] * ceil_div(rows, 4 * quads) * ceil_div(v[3], 4 * value_lanes);
  const int64_t keys = std::min(v[2], op.left_window + 1 + op.right_window);
  const int64_t parts = parts_for(groups, ceil_div(keys, threads), capabilities);
  dispatch.parameters.add(parts);
  dispatch.pipeline = {
      encoder.with_subgroups(Shader::Attention, Shader::AttentionSubgroup),
      threads,
      {vector, quads, value_lanes, q[3] % 16 == 0 && !capabilities.software ? 4 : 1, parts > 1,
       static_cast<int64_t>(op.undefined), op.left_window, op.right_window,
       std::bit_cast<uint32_t>(op.softcap), !op.fill, std::bit_cast<uint32_t>(op.fill.value_or(0)),
       key_stride_of(task.operands[kAttentionBias]), key_stride_of(task.operands[kAttentionMask]),
       spans.present(), sinks.present()}};
  dispatch.groups = groups * parts;
  if (parts == 1) return encoder.dispatch(std::move(dispatch));

  const View results = encoder.scratch(DType::F32, {task.output.size() / v[3], parts, 4 + round_up(v[3], 4)});
  dispatch.buffers[0] = results.range;
  encoder.dispatch(std::move(dispatch));
  encode_merge(op, results, task.output, encoder);
}

}  // namespace nybble::vulkan
