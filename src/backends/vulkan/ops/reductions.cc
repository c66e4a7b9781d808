// Reduce, Pool, Interpolate, Softmax and Norm.
#include <algorithm>

#include "backends/vulkan/operators.h"
#include "backends/vulkan/ops/window.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

// Enough to keep the device busy while some of them wait for memory.
int64_t threads_to_fill(const Capabilities& capabilities) {
  return capabilities.cores * (capabilities.software ? kPlainThreads : 1024);
}

// The dispatch of a shader that includes rows.glsl, with its first two parameters.
Dispatch row_dispatch(Shader shader, const Task& task, const Encoder& encoder) {
  const Capabilities& capabilities = encoder.capabilities();
  const int64_t length = task.output.shape.back();
  const int64_t rows = task.output.size() / length;
  // A row is read several times, so it needs lanes enough to be done while it is still in cache.
  int64_t lanes = power_of_two_from(ceil_div(length, 16));
  if (capabilities.software) lanes = rows < threads_to_fill(capabilities) ? kPlainThreads : 8;
  lanes = std::clamp<int64_t>(encoder.is_general() ? 64 : lanes, 4, capabilities.threads);
  const int64_t threads = std::max(lanes, kPlainThreads);
  return {{shader,
           threads,
           {length % 4 == 0 && !encoder.is_general(), lanes, static_cast<int64_t>(task.operands[0].dtype),
            static_cast<int64_t>(task.output.dtype)}},
          ceil_div(rows, threads / lanes),
          {rows, length},
          {task.output.range, task.operands[0].range}};
}

// For a shader that includes conversions.glsl, whose constants come first and whose parameters last.
Dispatch with_conversions(Dispatch dispatch, const Conversions& conversions, DType source, DType result) {
  const DType computed = conversions.input ? DType::F32 : source;
  const DType target = conversions.output || is_float(result) ? result : computed;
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
                                      op.conversions, x.dtype, task.output.dtype));
    if (parts == 1) return;
    source = target;
    length = parts;
  }
}

void encode_dynamic_levels(const Task& task, Encoder& encoder) {
  constexpr int64_t kShare = 4096;  // Less is not worth a second dispatch.
  const int64_t threads = std::min<int64_t>(encoder.capabilities().threads, 256);
  Range source = task.operands[0].range;
  int64_t count = task.operands[0].size();
  if (const int64_t groups = std::min(ceil_div(count, kShare), kShare / 4); groups > 2) {
    const Range extremes = encoder.scratch(DType::F32, {groups, 2}).range;
    encoder.dispatch({{Shader::DynamicLevels, threads}, groups, {count, groups, false}, {extremes, source}});
    source = extremes;
    count = 2 * groups;
  }
  encoder.dispatch({{Shader::DynamicLevels, threads}, 1, {count, 1, true}, {task.output.range, source}});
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
      op.conversions, x.dtype, task.output.dtype));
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
  Dispatch dispatch =
      row_dispatch(encoder.with_subgroups(Shader::Softmax, Shader::SoftmaxSubgroup), task, encoder);
  dispatch.parameters.add(std::get<Softmax>(task.op).logarithm);
  encoder.dispatch(std::move(dispatch));
}

void encode_norm(const Task& task, Encoder& encoder) {
  const auto& op = std::get<Norm>(task.op);
  Dispatch dispatch = row_dispatch(encoder.with_subgroups(Shader::Norm, Shader::NormSubgroup), task, encoder);
  dispatch.parameters.add(op.normalization == Normalization::Layer);
  for (size_t slot : {1, 2}) {
    dispatch.parameters.add(task.operands[slot].present());
    dispatch.buffers.push_back(task.operands[slot].range);
  }
  dispatch.parameters.add(op.epsilon);
  encoder.dispatch(std::move(dispatch));
}

}  // namespace nybble::vulkan
