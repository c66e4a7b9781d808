#include "backends/vulkan/ops/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/arithmetic.h"
#include "base/text.h"

namespace nybble::vulkan {
namespace {

// Each is {warps_m, warps_n, slices, tiles_m, tiles_n, step, stages}. All but tiles_m are powers of two;
// its threes fill the last wave of workgroups where fours do not. A list's last fits any device.
constexpr auto kThreadTilings = std::to_array<Tiling>({
    {16, 16, 1, 8, 2, 4},
    {16, 16, 1, 8, 2, 8},
    {16, 16, 1, 6, 2, 8},
    {16, 8, 1, 8, 2, 4},
    {16, 8, 1, 8, 2, 8},
    {8, 8, 2, 8, 2, 8},
    {16, 8, 1, 4, 2, 4},
    {8, 8, 2, 4, 2, 8},
    {16, 8, 1, 4, 1, 4},
    {4, 8, 4, 4, 1, 16},
    {4, 4, 16, 4, 1, 32},
    {1, 4, 64, 1, 1, 64},
    {4, 4, 8, 4, 1, 16},
});
// Further ones for a device that has few registers.
constexpr auto kLeanThreadTilings = std::to_array<Tiling>({
    {16, 8, 1, 2, 2, 4},
    {16, 8, 1, 2, 1, 4},
    {4, 4, 8, 2, 1, 8},
});
constexpr auto kMatrixTilings = std::to_array<Tiling>({
    {2, 2, 1, 4, 4, 8},
    {2, 2, 1, 4, 4, 4},
    {2, 2, 1, 3, 4, 8},
    {2, 4, 1, 3, 2, 8},
    {2, 2, 1, 3, 2, 8},
    {1, 2, 2, 3, 4, 8},
    {4, 1, 1, 2, 4, 8},
    {4, 2, 1, 2, 4, 8},
    {2, 2, 1, 4, 2, 4, 2},
    {2, 2, 2, 2, 2, 8},
    {1, 2, 2, 2, 2, 8},
    {1, 2, 4, 2, 2, 16},
    {1, 2, 2, 2, 1, 4},
    {1, 2, 4, 2, 1, 32},
    {1, 1, 8, 1, 2, 32},
    {1, 1, 8, 1, 1, 64},
    {1, 1, 1, 1, 1, 4},
});
constexpr auto kQuantizedMatrixTilings = std::to_array<Tiling>({
    {2, 2, 1, 4, 4, 4},
    {1, 2, 2, 4, 2, 8, 2},
    {1, 2, 2, 2, 2, 16, 2},
    {1, 2, 2, 2, 2, 16},
    {1, 2, 4, 1, 2, 16, 4},
    {1, 1, 4, 1, 2, 32, 4},
    {1, 1, 1, 1, 1, 4},
});
// Their stages are the most that are unrolled.
constexpr auto kWorkgroupTilings = std::to_array<Tiling>({
    {2, 4, 1, 4, 4, 8, 8},
    {4, 2, 1, 4, 4, 8, 8},
    {2, 4, 1, 4, 2, 8, 8},
    {2, 2, 1, 4, 4, 8, 8},
    {2, 2, 1, 4, 4, 4, 8},
    {2, 2, 1, 2, 4, 8, 8},
    {2, 2, 1, 4, 2, 8, 8},
    {2, 2, 1, 2, 2, 8, 8},
    {2, 2, 1, 2, 2, 16, 8},
    {2, 2, 1, 1, 2, 16, 8},
    {2, 2, 1, 1, 1, 32, 8},
});
// A software driver compiles slowly: about half a second for each matrix instruction.
constexpr auto kSoftwareTilings = std::to_array<Tiling>({
    {16, 16, 1, 8, 2, 4},
    {8, 8, 1, 8, 2, 4},
    {2, 4, 2, 8, 1, 4},
});
constexpr auto kSoftwareMatrixTilings = std::to_array<Tiling>({
    {2, 2, 1, 1, 1, 1},
    {2, 1, 2, 2, 2, 2},
});

// In cycles. Those for GPUs are a least-squares fit to the times of several dozen products, each at
// many tilings, on an NVIDIA H200.
struct Costs {
  // For each unit in a step; these keep a core busy.
  double multiply;     // For each sum.
  double input;        // As stored.
  double extra_piece;  // For each further load that a unit of input takes.
  double weights;
  double quantized_weights;
  double fragment_read;  // From shared memory.
  // Once a workgroup.
  double sum;
  double thread;
  // These only delay a workgroup, while the core may run another.
  double step_latency;
  double fetch_latency;
  double band_latency;
  double serial_share;  // Of its own work, for 128 threads.
};
constexpr Costs kThreadCosts = {0.0393, 0.192, 0.144, 0.256, 0.808, 0.0146,
                                0.0811, 7.1,   97.3,  117,   170,   1.17};
constexpr Costs kInt8Costs = {0.00368, 0.229, 0.249, 0.0784, 0, 0.178, 0.243, 1.82, 262, 122, 380, 1.05};
constexpr Costs kQuantizedCosts = {0.00127, 0.316, 0.249, 0.0595, 0.149, 0.277,
                                   0.198,   2.45,  281,   111,    768,   0.561};
constexpr Costs kHalfCosts = {0.0018, 0.877, 0.0756, 0.126, 0, 0.00243, 0.238, 0.00681, 115, 303, 486, 0.768};
constexpr Costs kWorkgroupCosts = {0.00735, 0.351,  0.284, 0.439, 0,   0.00303,
                                   0.251,   0.0286, 215,   197,   758, 0.614};
constexpr Costs kSoftwareCosts = {0.03, 1, 0, 1, 1, 0.1};

int64_t shared_bytes_of(const Tiling& tiling) {
  // The slots, then each row's sum and each column's channel values.
  return 16 * tiling.shared_slots() + 4 * tiling.rows() + 16 * tiling.columns() + 16;
}

// Of each thread. It is within a few of what Intel's compiler reports.
int64_t registers_of(const Tiling& tiling, const TilingProblem& problem) {
  constexpr int64_t kOthers = 30;
  const MatrixShape& fragment = tiling.fragment;
  const int64_t lines = tiling.threads() / tiling.step;
  const int64_t input_loads = ceil_div(tiling.rows(), lines),
                weight_loads = ceil_div(tiling.columns(), lines);
  const int64_t sums = tiling.rows() * tiling.columns() * tiling.slices / tiling.threads();
  const int64_t operands = problem.matrix          ? (fragment.rows + tiling.tiles_n * fragment.columns) *
                                                         fragment.depth_bytes / 4 / tiling.warp_threads
                           : problem.unpacks_bytes ? 16 * (tiling.tiles_m + 2)
                                                   : 4 * tiling.tiles_m;
  const int64_t fetched =
      4 * tiling.stages * (input_loads * problem.source_bytes / problem.operand_bytes + weight_loads);
  return sums + operands + fetched + 3 * input_loads + weight_loads + kOthers;
}

bool fits(const Tiling& tiling, const Capabilities& capabilities) {
  return tiling.threads() <= capabilities.threads && tiling.threads() >= tiling.step &&
         4 * tiling.threads() >= tiling.columns() &&
         tiling.step * 16 >= tiling.slices * tiling.fragment.depth_bytes &&
         shared_bytes_of(tiling) <= capabilities.shared_bytes;
}

// How many workgroups a core runs at once, if it has 64 Ki registers and 128 KiB of shared memory.
int64_t resident_groups(const Tiling& tiling, int64_t fetched_units, const TilingProblem& problem) {
  const int64_t others = tiling.is_workgroup ? 48 : problem.matrix ? 64 : 48 + 10 * tiling.tiles_m;
  const int64_t registers =
      std::min(others * tiling.threads() + tiling.rows() * tiling.columns() * tiling.slices +
                   4 * tiling.stages * fetched_units,
               256 * tiling.threads());
  const int64_t buffers = tiling.is_workgroup ? 2 : 1;
  return std::max<int64_t>(65536 / std::max(buffers * (shared_bytes_of(tiling) + 1024) / 2, registers), 1);
}

const Costs& costs_of(const Tiling& tiling, const Capabilities& capabilities, const TilingProblem& problem) {
  if (capabilities.software) return kSoftwareCosts;
  if (!problem.matrix) return kThreadCosts;
  if (tiling.is_workgroup) return kWorkgroupCosts;
  if (problem.quantized) return kQuantizedCosts;
  return problem.operand_bytes == 2 ? kHalfCosts : kInt8Costs;
}

double estimated_time(Tiling tiling, const Capabilities& capabilities, const TilingProblem& problem) {
  const Costs& costs = costs_of(tiling, capabilities, problem);
  if (tiling.is_workgroup) tiling.stages = 1;  // They are unrolled, not fetched ahead.
  const int64_t rows = tiling.rows();
  const int64_t columns = tiling.columns();
  const int64_t groups = problem.matrices * ceil_div(problem.rows, rows) * ceil_div(problem.columns, columns);
  const int64_t groups_per_core = ceil_div(groups, capabilities.cores);
  const int64_t fetches = ceil_div(problem.units, tiling.step * tiling.stages);
  const int64_t steps = fetches * tiling.stages;
  const int64_t input_lines = rows * problem.source_bytes / problem.operand_bytes;
  const int64_t extra_pieces = 16 / problem.piece_bytes - 1;

  const double unit_work = costs.multiply * rows * columns +
                           (costs.input + costs.extra_piece * extra_pieces) * input_lines +
                           (problem.quantized ? costs.quantized_weights : costs.weights) * columns +
                           costs.fragment_read * (rows * tiling.warps_n + columns * tiling.warps_m);
  const double work = unit_work * tiling.step * steps + costs.sum * rows * columns * tiling.slices +
                      costs.thread * tiling.threads();
  const double delay = costs.step_latency * steps + costs.fetch_latency * fetches +
                       costs.band_latency * tiling.tiles_m +
                       costs.serial_share * work * 128 / tiling.threads();
  const int64_t fetched_units = tiling.step * (input_lines + columns / (problem.quantized ? 2 : 1));
  const int64_t waves = ceil_div(groups_per_core, resident_groups(tiling, fetched_units, problem));
  return std::hypot(work * groups_per_core, delay * waves);
}

std::span<const Tiling> candidates(const Capabilities& capabilities, const TilingProblem& problem) {
  using List = std::span<const Tiling>;
  if (capabilities.software) return problem.matrix ? List(kSoftwareMatrixTilings) : List(kSoftwareTilings);
  if (!problem.matrix) return kThreadTilings;
  return problem.quantized ? List(kQuantizedMatrixTilings) : List(kMatrixTilings);
}

}  // namespace

int64_t Tiling::shared_slots() const {
  const int64_t pitch = step * (fragment.depth_bytes < 16 ? 2 : 1) + 1;
  return std::max((rows() + columns()) * pitch, slices * warps_m * fragment.rows * (columns() / 4 + 1));
}

std::string Tiling::name() const {
  return text("{}{}x{}/{}x{}x{}/{}x{}", is_workgroup ? "workgroup:" : "", rows(), columns(), warps_m, warps_n,
              slices, step, stages);
}

std::vector<Tiling> tilings_for(const Capabilities& capabilities, const TilingProblem& problem) {
  std::vector<Tiling> tilings;
  for (Tiling tiling : candidates(capabilities, problem)) {
    if (problem.matrix) {
      tiling.fragment = *problem.matrix;
      tiling.warp_threads = capabilities.subgroup_size;
    }
    if (fits(tiling, capabilities)) tilings.push_back(tiling);
  }
  if (!problem.matrix && capabilities.profile.registers < 128)
    tilings.insert(tilings.end(), kLeanThreadTilings.begin(), kLeanThreadTilings.end());
  // Those that would spill go, unless all would.
  auto registers = [&](const Tiling& tiling) { return registers_of(tiling, problem); };
  const int64_t most =
      std::max(capabilities.profile.registers, registers(std::ranges::min(tilings, {}, registers)));
  std::erase_if(tilings, [&](const Tiling& tiling) { return registers(tiling) > most; });
  for (Tiling tiling : kWorkgroupTilings) {
    tiling.fragment = {16, 16, 32};
    tiling.warp_threads = capabilities.subgroup_size;
    tiling.is_workgroup = true;
    while (tiling.step > 2 && problem.plain_depth % (8 * tiling.step) != 0) tiling.step /= 2;
    while (problem.plain_depth / (8 * tiling.step) % tiling.stages != 0) --tiling.stages;
    if (capabilities.workgroup_matrices && problem.plain_depth > 0 &&
        problem.plain_depth % (8 * tiling.step) == 0 && tiling.rows() <= problem.rows &&
        tiling.columns() <= problem.columns)
      tilings.push_back(tiling);
  }
  return tilings;
}

size_t likely_best(const std::vector<Tiling>& tilings, const Capabilities& capabilities,
                   const TilingProblem& problem) {
  if (capabilities.software && problem.matrix) return 0;
  auto time = [&](const Tiling& tiling) { return estimated_time(tiling, capabilities, problem); };
  return std::ranges::min_element(tilings, {}, time) - tilings.begin();
}

}  // namespace nybble::vulkan
