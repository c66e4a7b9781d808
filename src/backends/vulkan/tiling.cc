#include "backends/vulkan/tiling.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

constexpr auto kThreadTilings = std::to_array<Tiling>({
    {16, 16, 1, 8, 2, 4},
    {16, 8, 1, 4, 2, 4},
    {16, 8, 1, 4, 1, 4},
    {64, 2, 1, 2, 1, 4},
    {8, 8, 2, 4, 1, 8},
    {4, 4, 8, 4, 1, 16},
    {1, 4, 32, 4, 1, 32},
});

constexpr auto kMatrixTilings = std::to_array<Tiling>({
    {2, 4, 1, 4, 2, 4, 2},
    {2, 2, 1, 4, 2, 4, 2},
    {2, 2, 1, 2, 2, 8},
    {2, 1, 2, 2, 2, 16},
    {1, 1, 4, 2, 2, 16},
    {1, 1, 8, 1, 1, 32},
    {1, 1, 1, 1, 1, 4},
});

// A software driver takes about half a second to compile each matrix instruction.
constexpr auto kEmulatedMatrixTilings = std::to_array<Tiling>({
    {2, 2, 1, 1, 1, 1},
    {2, 1, 2, 2, 2, 2, 2},
});

bool fits(const Tiling& tiling, const Capabilities& capabilities) {
  const int64_t other_bytes = 16 + 4 * tiling.rows() + 16 * tiling.columns();  // Row sums and channels.
  return tiling.threads() <= capabilities.threads && tiling.threads() >= tiling.step &&
         4 * tiling.threads() >= tiling.columns() &&
         tiling.step * 16 >= tiling.slices * tiling.fragment.depth_bytes &&
         tiling.shared_slots() * 16 + other_bytes <= capabilities.shared_bytes;
}

// In cycles of one core.
double estimated_time(const Tiling& tiling, const Capabilities& capabilities, const TilingProblem& problem) {
  const int64_t groups =
      problem.matrices * ceil_div(problem.rows, tiling.rows()) * ceil_div(problem.columns, tiling.columns());
  const auto groups_per_core = static_cast<double>(ceil_div(groups, capabilities.cores));
  const auto steps = static_cast<double>(ceil_div(problem.units, tiling.step) + 1);
  const auto arithmetic =
      static_cast<double>(tiling.rows() * tiling.columns() * tiling.step) / (problem.matrix ? 128 : 16);
  const auto loads = static_cast<double>((tiling.rows() + tiling.columns()) * tiling.step) / 2;
  const double latency = capabilities.software ? 0 : 600;
  return steps * (groups_per_core * (arithmetic + loads) + std::ceil(groups_per_core / 4) * latency);
}

}  // namespace

int64_t Tiling::shared_slots() const {
  const int64_t pitch = step * (fragment.depth_bytes < 16 ? 2 : 1) + 1;
  return std::max(stages * (rows() + columns()) * pitch,
                  slices * cells_m * fragment.rows * (columns() / 4 + 1));
}

std::vector<Tiling> tilings_for(const Capabilities& capabilities, const std::optional<MatrixShape>& matrix) {
  std::vector<Tiling> tilings(kThreadTilings.begin(), kThreadTilings.end());
  if (matrix) {
    tilings.assign(kMatrixTilings.begin(), kMatrixTilings.end());
    if (capabilities.software) tilings.assign(kEmulatedMatrixTilings.begin(), kEmulatedMatrixTilings.end());
    for (Tiling& tiling : tilings) {
      tiling.fragment = *matrix;
      tiling.cell_threads = capabilities.subgroup_size;
    }
  }
  std::erase_if(tilings, [&](const Tiling& tiling) { return !fits(tiling, capabilities); });
  return tilings;
}

Tiling choose_tiling(const Capabilities& capabilities, const TilingProblem& problem) {
  const std::vector<Tiling> tilings = tilings_for(capabilities, problem.matrix);
  if (capabilities.forced_tiling) return tilings[*capabilities.forced_tiling % tilings.size()];
  if (capabilities.software && problem.matrix) return tilings.front();
  return std::ranges::min(
      tilings, {}, [&](const Tiling& tiling) { return estimated_time(tiling, capabilities, problem); });
}

}  // namespace nybble::vulkan
