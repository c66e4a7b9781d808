// Reduce, Pool, Interpolate, Softmax, Norm and Attention.
#include <algorithm>

#include "backends/vulkan/operators.h"
#include "backends/vulkan/window.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

int64_t power_of_two_from(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }

// Enough to keep the device busy while some of them wait for memory.
int64_t threads_to_fill(const Capabilities& capabilities) {
  return capabilities.cores * (capabilities.software ? kPlainThreads : 1024);
}

Shader with_subgroups(const Encoder& encoder, Shader plain, Shader subgroup) {
  return encoder.capabilities().subgroup_size != 0 ? subgroup : plain;
}

// The dispatch of a shader that includes rows.glsl, with its first two parameters.
Dispatch row_dispatch(Shader shader, const Task& task, const Capabilities& capabilities) {
  const int64_t length = task.output.shape.back();
  const int64_t rows = task.output.size() / length;
  // A row is read several times, so it needs lanes enough to be done while it is still in cache.
  int64_t lanes = power_of_two_from(ceil_div(length, 16));
  if (capabilities.software) lanes = rows < threads_to_fill(capabilities) ? kPlainThreads : 8;
  lanes = std::clamp<int64_t>(lanes, 4, capabilities.threads);
  const int64_t threads = std::max(lanes, kPlainThreads);
  return {{shader, threads, {length % 4 == 0, lanes}},
          ceil_div(rows, threads / lanes),
          {rows, length},
          {task.output.range, task.operands[0].range}};
}

// For a shader that includes conversions.glsl, whose constants come first and whose parameters last.
Dispatch with_conversions(Dispatch dispatch, const Conversions& conversions, DType source) {
  const DType computed = conversions.input ? DType::F32 : source;
  const DType target = conversions.output ? conversions.output->dtype : computed;
  auto& constants = dispatch.pipeline.constants;
  constants.insert(constants.begin(), {static_cast<int64_t>(computed), static_cast<int64_t>(source),
                                       static_cast<int64_t>(target)});
  for (const auto& given : {conversions.input, conversions.output}) {
    const Quantization quantization = given.value_or(Quantization{});
    dispatch.parameters.add(std::array{quantization.scale, static_cast<float>(quantization.zero_point)});
  }
  return dispatch;
}

}  // namespace

void encode_reduce(const Task& task, Encoder& encoder) {
  constexpr int64_t kPartialBytes = 16;
  constexpr int64_t kShortestPart = 32;  // For each lane. Less is not worth a second dispatch.
  constexpr int64_t kLongestPart = 16384;
  const auto& op = std::get<Reduce>(task.op);
  const View& x = task.operands[0];
  const int64_t outer = x.size(0, op.begin);
  const int64_t inner = x.size(op.end);
  const int64_t total_length = x.size(op.begin, op.end);
  const int64_t lanes_wanted = ceil_div(threads_to_fill(encoder.capabilities()), outer * inner);

  Range source = x.range;
  for (int64_t length = total_length, pass = 0;; ++pass) {
    // Lanes that lie across the inner axis must leave room for neighbours along it.
    const int64_t most =
        inner == 1 ? kPlainThreads : kPlainThreads / std::min<int64_t>(power_of_two_from(inner), 16);
    const int64_t lanes = std::min({power_of_two_from(inner == 1 ? ceil_div(length, 4) : lanes_wanted),
                                    power_of_two_from(length), most});
    const int64_t parts = std::max({std::min(lanes_wanted / lanes, length / (lanes * kShortestPart)),
                                    ceil_div(length, lanes * kLongestPart), int64_t{1}});
    const Range target = parts > 1 ? encoder.scratch(DType::U8, {outer, parts, inner, kPartialBytes}).range
                                   : task.output.range;
    encoder.dispatch(with_conversions({{Shader::Reduce, kPlainThreads, {static_cast<int64_t>(op.reduction)}},
                                       ceil_div(outer * parts * inner, kPlainThreads / lanes),
                                       {outer, length, inner, lanes, parts, pass > 0, total_length},
                                       {target, source}},
                                      op.conversions, x.dtype));
    if (parts == 1) return;
    source = target;
    length = parts;
  }
}

void encode_pool(const Task& task, Encoder& encoder) {
  const auto& op = std::get<Pool>(task.op);
  const View& x = task.operands[0];
  const int64_t width = x.shape[3] % 4 == 0 ? 4 : 1;
  const int64_t count = task.output.size() / width;
  auto padded_end = [&](int axis) {
    return x.shape[axis + 1] + op.window[axis].resolved(x.shape[axis + 1]).pad_after;
  };
  encoder.dispatch(with_conversions(
      {{Shader::Pool,
        kPlainThreads,
        {static_cast<int64_t>(op.pooling), width, unrolled_side(op.window, encoder.capabilities())}},
       ceil_div(count, kPlainThreads),
       {window_parameters(op.window, x.shape, task.output.shape), padded_end(0), padded_end(1), count,
        x.shape[3] / width},
       {task.output.range, encoder.nonempty(x)}},
      op.conversions, x.dtype));
}

void encode_interpolate(const Task& task, Encoder& encoder) {
  const size_t axis = std::get<Interpolate>(task.op).axis;
  const View& x = task.operands[0];
  const View& positions = task.operands[1];
  const int64_t width = x.size(axis + 1) % 4 == 0 ? 4 : 1;
  const int64_t count = task.output.size() / width;
  encoder.dispatch({{Shader::Interpolate, kPlainThreads, {width}},
                    ceil_div(count, kPlainThreads),
                    {count, x.size(axis + 1) / width, positions.shape[1], positions.shape[0], x.shape[axis]},
                    {task.output.range, x.range, positions.range, task.operands[2].range,
                     encoder.index_check(x.shape[axis])},
                    0b10001});
}

void encode_softmax(const Task& task, Encoder& encoder) {
  Dispatch dispatch = row_dispatch(with_subgroups(encoder, Shader::Softmax, Shader::SoftmaxSubgroup), task,
                                   encoder.capabilities());
  dispatch.parameters.add(std::get<Softmax>(task.op).logarithm);
  encoder.dispatch(std::move(dispatch));
}

void encode_norm(const Task& task, Encoder& encoder) {
  const auto& op = std::get<Norm>(task.op);
  Dispatch dispatch =
      row_dispatch(with_subgroups(encoder, Shader::Norm, Shader::NormSubgroup), task, encoder.capabilities());
  dispatch.parameters.add(op.normalization == Normalization::Layer);
  for (size_t slot : {1, 2}) {
    dispatch.parameters.add(task.operands[slot].present());
    dispatch.buffers.push_back(task.operands[slot].range);
  }
  dispatch.parameters.add(op.epsilon);
  encoder.dispatch(std::move(dispatch));
}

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
  dispatch.pipeline = {with_subgroups(encoder, Shader::Attention, Shader::AttentionSubgroup),
                       threads,
                       {vector, quads, value_lanes, q[3] % 16 == 0 && !capabilities.software ? 4 : 1}};
  dispatch.groups = q[0] * v[1] * ceil_div(rows, 4 * quads) * ceil_div(v[3], 4 * value_lanes);
  encoder.dispatch(std::move(dispatch));
}

}  // namespace nybble::vulkan
