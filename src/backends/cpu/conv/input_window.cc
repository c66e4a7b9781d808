#include "backends/cpu/conv/input_window.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace nybble::cpu {
namespace {

constexpr size_t kRuns = 24;
constexpr size_t kRunLength = 24;
constexpr size_t kRunDrift = 173;  // So that runs do not all meet the same channels.
constexpr int kLevels = 256;
constexpr int kLowStep = 4;

// Times, as multiples of one widened multiplication.
constexpr double kJoinedCost = 0.66;
constexpr double kSingleCost = 0.76;
constexpr double kExcessCost = 3.5;  // For each column.
constexpr double kListingCost = 200;
constexpr double kWideningCost = 2;  // For each weight.

}  // namespace

std::optional<InputWindow> choose_window(std::span<const std::byte> input, uint8_t flip, int32_t joined_span,
                                         int64_t rows, int64_t columns) {
  std::array<int32_t, kLevels + 1> below{};  // How many samples are under each level.
  const size_t spacing = std::max(input.size() / kRuns, kRunLength);
  for (size_t run = 0; run < kRuns && run * spacing < input.size(); ++run) {
    const size_t first = run * spacing + run * kRunDrift % (spacing - kRunLength + 1);
    for (const std::byte x : input.subspan(first, std::min(kRunLength, input.size() - first)))
      ++below[(std::to_integer<uint8_t>(x) ^ flip) + 1];
  }
  std::partial_sum(below.begin(), below.end(), below.begin());
  const int32_t samples = below.back();
  const double excess_cost = (kExcessCost + kListingCost / columns) / std::max(samples, 1);

  std::optional<InputWindow> best;
  double least = 1 + kWideningCost / rows;
  for (const bool joins : {true, false}) {
    const int32_t span = joins ? joined_span : InputWindow::kSafeSpan;
    for (int32_t low = 0; low < kLevels - span + kLowStep - 1; low += kLowStep) {
      const int32_t from = std::min(low, kLevels - 1 - span);
      const int32_t outside = samples - (below[from + span + 1] - below[from]);
      const double cost = (joins ? kJoinedCost : kSingleCost) + outside * excess_cost;
      if (cost >= least) continue;
      least = cost;
      best = {flip, from, span, joins};
    }
  }
  return best;
}

}  // namespace nybble::cpu
