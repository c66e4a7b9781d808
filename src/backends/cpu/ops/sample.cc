#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/cpu/operator.h"

namespace nybble::cpu {
namespace {

// The least of the weights that are kept. `best` is scratch of their size.
float least_kept(std::span<const float> weights, float largest, const float* settings, float* best) {
  const auto top_k = static_cast<size_t>(settings[kSampleTopK]);
  float least = 0;
  if (top_k > 0 && top_k < weights.size()) {
    std::ranges::partial_sort_copy(weights, std::span(best, top_k), std::greater<>());
    least = best[top_k - 1];
  }
  if (const float top_p = settings[kSampleTopP]; top_p < 1) {
    double total = 0;
    for (const float weight : weights) total += weight >= least ? weight : 0;
    // Those below this hold less than the share that is dropped, so they need not be sorted.
    const double slight = std::max<double>(least, total * (1 - top_p) / static_cast<double>(weights.size()));
    float* end = std::ranges::copy_if(weights, best, [&](float weight) {
                   return weight >= std::min<double>(slight, largest);
                 }).out;
    std::sort(best, end, std::greater<>());
    for (double sum = *best; sum < top_p * total && best + 1 < end;) sum += *++best;
    least = *best;
  }
  return std::max(least, settings[kSampleMinP] * largest);
}

int32_t sample_row(const InstructionSet& isa, std::span<float> logits, const float* settings,
                   float* scratch) {
  int64_t choice = 0;
  isa.reductions.arg_max(logits.data(), std::ssize(logits), 1, 1, &choice);
  const float peak = logits[choice], temperature = settings[kSampleTemperature];
  if (!std::isfinite(peak)) return -1;
  if (temperature == 0) return static_cast<int32_t>(choice);
  for (float& logit : logits) logit = (logit - peak) / temperature;
  isa.reductions.softmax(logits.data(), std::ssize(logits), false, logits.data());
  const float least = least_kept(logits, logits[choice], settings, scratch);
  double total = 0, sum = 0;
  for (float& weight : logits) total += weight = weight >= least ? weight : 0;
  const auto passes = [&](float weight) { return (sum += weight) > settings[kSampleDraw] * total; };
  return static_cast<int32_t>(std::ranges::find_if(logits, passes) - logits.begin());
}

}  // namespace

Binder compile_sample(Compilation& context) {
  return [&isa = context.isa](const Step& step) -> Kernel {
    const int64_t rows = step.output.shape[0], size = step.operands[0].shape[1],
                  words = step.operands[2].shape[1];
    auto sample = [=, &isa](const Call& call, int64_t row, float* scratch) {
      const float* settings = call.operand<float>(1) + row * kSampleFields;
      const std::span logits(scratch, size);
      std::copy_n(call.operand<float>(0) + row * size, size, scratch);
      for (int64_t word = 0; word < words; ++word) {
        for (uint32_t bits = call.operand<uint32_t>(2)[row * words + word]; bits != 0; bits &= bits - 1) {
          const int64_t i = 32 * word + std::countr_zero(bits);
          if (i < size)
            logits[i] =
                logits[i] > 0 ? logits[i] / settings[kSamplePenalty] : logits[i] * settings[kSamplePenalty];
        }
      }
      reinterpret_cast<int32_t*>(call.output)[row] = sample_row(isa, logits, settings, scratch + size);
    };
    auto run = [=](const Call& call) {
      call.pool.run(rows, [&](Tasks& tasks) {
        while (const auto row = tasks.next())
          sample(call, *row, reinterpret_cast<float*>(call.scratch_for(tasks)));
      });
    };
    return {"sample", run, 2 * size * size_of(DType::F32)};
  };
}

}  // namespace nybble::cpu
