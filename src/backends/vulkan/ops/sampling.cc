// PoolArgMax, RoiAlign and Fourier.
#include <algorithm>
#include <bit>
#include <utility>

#include "backends/vulkan/operators.h"
#include "backends/vulkan/ops/window.h"
#include "base/arithmetic.h"
#include "kernels/fourier.h"

namespace nybble::vulkan {
namespace {

std::vector<uint32_t> fourier_tables(const FourierPlan<float>& plan) {
  std::vector<uint32_t> words;
  for (const auto* table : {&plan.roots(), &plan.filter(), &plan.chirp()}) {
    for (const auto& [re, im] : *table)
      words.insert(words.end(), {std::bit_cast<uint32_t>(re), std::bit_cast<uint32_t>(im)});
  }
  return words;
}

}  // namespace

void encode_pool_arg_max(const Task& task, Encoder& encoder) {
  const View& planes = task.operands[0];
  const int64_t count = task.output.size();
  encoder.dispatch(
      {{Shader::PoolArgMax, kPlainThreads},
       ceil_div(count, kPlainThreads),
       {window_parameters(std::get<PoolArgMax>(task.op).window, planes.shape, task.output.shape), count},
       {task.output.range, planes.range}});
}

void encode_roi_align(const Task& task, Encoder& encoder) {
  const auto& op = std::get<RoiAlign>(task.op);
  const Shape& images = task.operands[0].shape;
  const int64_t count = task.output.size();
  encoder.dispatch(
      {{Shader::RoiAlign, kPlainThreads, {op.largest}},
       ceil_div(count, kPlainThreads),
       {images[1], images[2], op.bins[0], op.bins[1], count, images[0], images[3], op.samples, op.centred,
        op.scale},
       {task.output.range, task.operands[0].range, task.operands[1].range, task.operands[2].range}});
}

// The passes go back and forth between two scratch tensors, which hold as many frames as keep the device
// busy.
void encode_fourier(const Task& task, Encoder& encoder) {
  constexpr int64_t kValuesAtOnce = 1 << 21;
  const View &signals = task.operands[0], &starts = task.operands[1], &window = task.operands[2];
  const FourierPlan<float> plan(window.size());
  const Range tables = encoder.table(fourier_tables(plan));
  const int64_t frames = task.output.size(0, 2), bins = task.output.shape[2];
  const int64_t at_once = std::min(frames, ceil_div(kValuesAtOnce, plan.size()));
  Range data = encoder.scratch(DType::F32, {at_once, plan.size(), 2}).range;
  Range spare = encoder.scratch(DType::F32, {at_once, plan.size(), 2}).range;
  const float sign = std::get<Fourier>(task.op).inverse ? -1 : 1;

  for (int64_t first = 0; first < frames; first += at_once) {
    const auto add = [&](FourierPass pass, int64_t radix = 0, int64_t stride = 0) {
      const int64_t count =
          std::min(at_once, frames - first) * (pass == FourierPass::Write ? bins : plan.size());
      encoder.dispatch(
          {{Shader::Fourier, kPlainThreads},
           ceil_div(count, kPlainThreads),
           {static_cast<int64_t>(pass), count, plan.size(), window.size(), bins, first, starts.size(),
            signals.shape[1], signals.shape[2], sign, radix, stride},
           {pass == FourierPass::Write ? task.output.range : spare,
            pass == FourierPass::Read ? signals.range : data, tables, starts.range, window.range}});
      std::swap(data, spare);
    };
    const auto add_stages = [&] {
      for (int64_t stride = 1; const int radix : plan.radices())
        add(FourierPass::Stage, radix, std::exchange(stride, stride * radix));
    };
    add(FourierPass::Read);
    add_stages();
    if (!plan.chirp().empty()) {
      add(FourierPass::Filter);
      add_stages();
    }
    add(FourierPass::Write);
  }
}

}  // namespace nybble::vulkan
