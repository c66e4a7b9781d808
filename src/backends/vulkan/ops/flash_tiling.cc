#include "backends/vulkan/ops/flash_tiling.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/text.h"

namespace nybble::vulkan {
namespace {

class FlashCandidates {
 public:
  FlashCandidates(const Capabilities& capabilities, const FlashProblem& problem)
      : capabilities_(capabilities), problem_(problem) {
    const bool fits_registers = problem.depth > 0 && problem.depth <= 256;
    if (problem.has_fragments && fits_registers) add_fragments();
    if (capabilities.workgroup_matrices && problem.is_plain && fits_registers) add_workgroups();
    if (problem.matrix && capabilities.subgroup_size >= problem.matrix->rows && problem.depth > 0)
      add_matrices();
    add_threads();
  }

  std::vector<FlashTiling> tilings;

 private:
  using Kind = FlashTiling::Kind;

  int64_t waves(int64_t rows, int64_t resident) const {
    return ceil_div(problem_.matrices * ceil_div(problem_.queries, rows), resident * capabilities_.cores);
  }

  int64_t shared_slots(const FlashTiling& tiling) const {
    const auto [kind, rows, keys, channels, threads] = tiling;
    const int64_t octets = tiling.padded_depth(problem_) / 8;
    if (kind == Kind::Threads) return std::max((rows + 64) * 9, rows * 17 + 4 * channels) + threads;
    if (kind == Kind::Fragments) return keys * (octets | 4) + keys / 4 * (channels / 2 + 6);
    return rows * ((octets | 1) + (keys / 4 | 1) + (keys / 8 | 1)) +
           keys * std::max(octets | 1, channels / 8 | 1);
  }

  void add_if_fits(const FlashTiling& tiling) {
    if (16 * (shared_slots(tiling) + 1) <= capabilities_.shared_bytes &&
        tiling.threads <= capabilities_.threads)
      tilings.push_back(tiling);
  }

  // A core holds two workgroups. Taller ones take 5/3 of the time, and may save a wave.
  void add_fragments() {
    const bool is_tall = !problem_.is_general && !problem_.is_causal && problem_.depth <= 64 &&
                         5 * waves(96, 2) < 3 * waves(64, 2);
    for (const auto [rows, keys] : {std::array{is_tall ? 96 : 64, 64}, {is_tall ? 64 : 96, 64}, {64, 32}})
      add_if_fits(
          {Kind::Fragments, rows, keys, std::min<int64_t>(round_up(problem_.width, 16), 128), 2 * rows});
  }

  // Blocks of 32 keys take fewer registers, so that a core holds three workgroups in place of two.
  void add_workgroups() {
    const bool is_crowded =
        problem_.is_general || (problem_.depth > 64 ? waves(64, 2) > 1 : 7 * waves(64, 3) < 5 * waves(64, 2));
    for (const auto [rows, keys, threads] :
         {std::array{64, is_crowded ? 32 : 64, 128}, {64, is_crowded ? 64 : 32, 128}, {128, 64, 256}})
      tilings.push_back(
          {Kind::Workgroup, rows, keys, std::min<int64_t>(round_up(problem_.width, 32), 128), threads});
  }

  void add_matrices() {
    const auto [side, columns, depth_bytes] = *problem_.matrix;
    const int64_t lanes = capabilities_.subgroup_size,
                  unit = std::max({columns, depth_bytes / 2, 8 * lanes / side});
    const int64_t channels = round_up(std::min<int64_t>(problem_.width, capabilities_.software ? 16 : 128),
                                      std::max<int64_t>(columns, 8));
    if (capabilities_.software) return add_if_fits({Kind::Matrix, 2 * side, unit, channels, 2 * lanes});
    for (const auto [warps, keys] : {std::array{4, 64}, {4, 32}, {8, 32}, {2, 32}}) {
      if (keys % unit == 0) add_if_fits({Kind::Matrix, warps * side, keys, channels, warps * lanes});
    }
  }

  void add_threads() {
    const DeviceProfile& profile = capabilities_.profile;
    for (const int64_t channels : {128, 64}) {
      for (const int64_t rows : profile.unrolls_products ? std::array{32, 64} : std::array{64, 32}) {
        const bool has_registers = 37 + rows * (1 + channels / 64) <= profile.registers;
        if (channels < problem_.width + 64 &&
            (rows * channels == 32 * 64 || (has_registers && !capabilities_.software)))
          add_if_fits({Kind::Threads, rows, 64, channels, 128});
      }
    }
  }

  const Capabilities& capabilities_;
  const FlashProblem& problem_;
};

}  // namespace

int64_t FlashTiling::padded_depth(const FlashProblem& problem) const {
  const int64_t unit = kind == Kind::Fragments ? 32
                       : kind == Kind::Matrix  ? std::max<int64_t>(problem.matrix->depth_bytes / 2, 8)
                                               : 16;
  return std::max<int64_t>(round_up(problem.depth, unit), 1);
}

std::string FlashTiling::name() const {
  return text("{}:{}x{}x{}/{}",
              std::array{"threads", "matrix", "workgroup", "fragments"}[static_cast<int>(kind)], rows, keys,
              channels, threads);
}

std::vector<FlashTiling> flash_tilings(const Capabilities& capabilities, const FlashProblem& problem) {
  return FlashCandidates(capabilities, problem).tilings;
}

}  // namespace nybble::vulkan
