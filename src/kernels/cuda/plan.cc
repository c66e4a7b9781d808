#include "kernels/cuda/plan.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <optional>

#include "base/arithmetic.h"

namespace nybble::cuda {
namespace {

constexpr int kSplitThreads = 256;
// Rounds before the last are read again, mostly from the cache. Past these, a split costs no more.
constexpr int kMostPlaneRounds = 2;
constexpr int kMostColumnRounds = 4;

struct Request {
  bool backward = false;
  bool packed = true;  // For columns, the tensors start on a pack; for planes, equally far from one.
  bool output = true;
  bool parameter_gradients = true;
};

int narrow(int64_t count) {
  if (count > std::numeric_limits<int>::max())
    fail(ErrorKind::Unsupported, "norm: the tensor has too many or too large groups for the CUDA kernels");
  return static_cast<int>(count);
}

int64_t power_of_two_from(int64_t count) { return std::bit_ceil(static_cast<uint64_t>(count)); }

bool has_columns(const NormProblem& problem) {
  return problem.positions == 1 || (problem.layout == NormLayout::ChannelsLast && problem.channels > 1);
}

class Planner {
 public:
  Planner(const NormProblem& problem, Request request, const Target& target)
      : problem_(problem),
        request_(request),
        target_(target),
        is_group_(problem.kind == NormKind::Group),
        sets_(narrow(problem.statistics())),
        held_(request.backward ? kHeldPacks / 2 : kHeldPacks),
        pack_(kPackBytes / size_of(problem.dtype)),
        partial_bytes_(request.backward ? sizeof(Sums) : sizeof(Moments)) {
    g_.samples = is_group_ ? narrow(problem.batch) : 1;
    g_.groups = narrow(is_group_ ? problem.groups : problem.channels);
    g_.group_channels = is_group_ ? narrow(problem.channels) / g_.groups : 1;
    g_.set_size = static_cast<float>(problem.elements_per_statistic());
    g_.packed = request.packed;
  }

  NormPlan plan() {
    if (problem_.elements() == 0) {
      g_.samples = 0;
      if (!request_.backward) add_finish(Kernel::Conclude, sets_, 0);
    } else if (request_.backward && !request_.output && !request_.parameter_gradients) {
      return plan_;
    } else if (has_columns(problem_)) {
      plan_columns();
    } else {
      plan_planes();
    }
    if (request_.backward && request_.parameter_gradients && (is_group_ || problem_.elements() == 0))
      add_finish(Kernel::ParameterGradients, problem_.channels, int64_t{g_.samples} * g_.pieces);
    return plan_;
  }

 private:
  bool is_frozen() const { return problem_.frozen && !(request_.backward && request_.parameter_gradients); }
  bool keeps_channel_sums() const { return request_.backward && is_group_; }
  bool needs_summaries() const { return request_.output || !keeps_channel_sums(); }
  bool tries_whole() const { return !is_frozen() && target_.path != Path::Split; }
  int largest_cluster() const { return target_.path == Path::Block ? 1 : target_.largest_cluster; }
  int least_cluster() const { return target_.path == Path::Cluster ? std::min(2, largest_cluster()) : 1; }

  void add(Kernel kernel, Phase phase, int64_t blocks, int64_t threads) {
    g_.phase = phase;
    if (blocks > 0) plan_.launches[plan_.count++] = {kernel, narrow(blocks), narrow(threads), g_};
  }

  void add_finish(Kernel kernel, int64_t blocks, int64_t entries) {
    const int64_t most = std::min(kMostFinishThreads, target_.largest_block);
    narrow(entries + most);
    add(kernel, Phase::Whole, blocks, std::clamp<int64_t>(round_up(entries, kWarpSize), kWarpSize, most));
  }

  void reserve(int64_t pieces, int64_t bytes_of_a_set) {
    g_.pieces = narrow(pieces);
    g_.set_offset = round_up(g_.samples * problem_.channels * pieces * partial_bytes_, kPackBytes);
    plan_.workspace_bytes = g_.set_offset + sets_ * bytes_of_a_set;
  }

  // A slot is one lane of one row: a thread's work in one round.
  int64_t lay_out_slots() {
    g_.rows = is_group_ ? g_.group_channels : problem_.batch;
    g_.row_stride = problem_.positions * (is_group_ ? 1 : problem_.channels);
    const int64_t packs = std::max<int64_t>(narrow(problem_.positions / pack_), 1);
    // Two lanes fill a sector of memory, and a small set may as well use its whole warp.
    const int64_t least = std::min(packs, std::max<int64_t>(2, kWarpSize / g_.rows));
    const int64_t lanes = std::max(ceil_div(packs, held_), least);
    g_.team = keeps_channel_sums() ? kWarpSize : 1;
    while (round_up(lanes, g_.team) > lanes + lanes / 8) g_.team /= 2;
    g_.lanes = narrow(round_up(lanes, g_.team));
    return narrow(narrow(g_.rows) * int64_t{g_.lanes});
  }

  void plan_planes() {
    const int64_t slots = lay_out_slots();
    const int64_t pieces = keeps_channel_sums() ? g_.lanes / g_.team : 0;
    if (const auto threads = tries_whole() ? fit_planes(slots) : std::nullopt) {
      reserve(pieces, 0);
      return add(Kernel::Planes, Phase::Whole, sets_ * g_.parts, *threads);
    }
    // Some waves of blocks, so that the last matters little, but few enough for each to merge them all.
    const int64_t threads =
        std::min<int64_t>({kSplitThreads, target_.largest_block, round_up(slots, kWarpSize)});
    const int64_t loads = ceil_div(slots, threads);
    const int64_t wanted = std::max(ceil_div(16 * target_.multiprocessors, sets_), ceil_div(loads, 16));
    g_.rounds = narrow(ceil_div(loads, std::min(wanted, 4 * threads)));
    g_.parts = narrow(ceil_div(loads, g_.rounds));
    if (is_frozen()) return add(Kernel::Planes, Phase::Frozen, sets_ * g_.parts, threads);
    reserve(pieces, g_.parts * partial_bytes_);
    add(Kernel::Planes, Phase::Reduce, sets_ * g_.parts, threads);
    if (needs_summaries()) add(Kernel::Planes, Phase::Apply, sets_ * g_.parts, threads);
  }

  // The threads of a block, if a block or cluster should take a whole set.
  std::optional<int64_t> fit_planes(int64_t slots) {
    // At half the largest size two blocks share a multiprocessor, and one loads while the other waits.
    const int64_t half = target_.largest_block / 2;
    auto is_crowded = [&](int64_t parts) {
      return slots > parts * (sets_ * parts < target_.multiprocessors ? half / 4 : half);
    };
    g_.parts = least_cluster();
    while (g_.parts < largest_cluster() && is_crowded(g_.parts)) g_.parts *= 2;
    const int64_t share = ceil_div(slots, g_.parts);
    g_.rounds = narrow(ceil_div(share, target_.largest_block));
    const bool leaves_device_idle = share > half && 2 * sets_ * g_.parts < target_.multiprocessors;
    if (target_.path == Path::Auto && (g_.rounds > kMostPlaneRounds || leaves_device_idle)) return {};
    return round_up(ceil_div(share, g_.rounds), kWarpSize);
  }

  int64_t column_threads() const { return std::min(kMostColumnThreads, target_.largest_block); }

  // Each returns the number of tiles in all, or of blocks.
  int64_t cut_tiles(int64_t lanes) {
    g_.lanes = narrow(lanes);
    g_.tiles = narrow(ceil_div(problem_.channels / pack_, lanes));
    g_.depth = narrow(std::min(g_.rows, column_threads() / lanes));
    return int64_t{g_.samples} * g_.tiles;
  }

  int64_t cut_rows(int64_t parts) {
    g_.parts = narrow(parts);
    g_.part_rows = narrow(ceil_div(g_.rows, parts));
    g_.rounds = narrow(ceil_div(g_.part_rows, g_.depth * held_));
    return parts * g_.samples * g_.tiles;
  }

  void plan_columns() {
    g_.packed = g_.packed && problem_.channels % pack_ == 0;
    if (!g_.packed) pack_ = 1;
    g_.rows = problem_.positions * (is_group_ ? 1 : problem_.batch);
    g_.row_stride = problem_.channels;
    g_.team = narrow(std::min<int64_t>(kWarpSize, power_of_two_from(g_.group_channels)));
    auto threads = [&] { return round_up(g_.lanes * g_.depth, kWarpSize); };
    if (const auto blocks = tries_whole() ? fit_columns() : std::nullopt) {
      reserve(keeps_channel_sums() ? 1 : 0, 0);
      return add(Kernel::Columns, Phase::Whole, *blocks, threads());
    }
    const int64_t packs = problem_.channels / pack_;
    const int64_t tiles = cut_tiles(ceil_div(packs, ceil_div(packs, kWarpSize)));
    // Whole waves of blocks, each with enough rounds to repay its setting up and its merging.
    const int64_t loads = ceil_div(g_.rows, g_.depth * held_);
    const int64_t wave = 2 * target_.multiprocessors;
    const int64_t waves = std::clamp<int64_t>(tiles * loads / (8 * wave), 1, 8);
    const int64_t blocks = cut_rows(std::clamp(waves * wave / tiles, ceil_div(loads, 32), loads));
    if (is_frozen()) return add(Kernel::Columns, Phase::Frozen, blocks, threads());
    reserve(g_.parts, sizeof(Summary));
    add(Kernel::Columns, Phase::Reduce, blocks, threads());
    if (needs_summaries()) add_finish(Kernel::Conclude, sets_, int64_t{g_.group_channels} * g_.pieces);
    if (request_.output) add(Kernel::Columns, Phase::Apply, blocks, threads());
  }

  // The number of blocks, if a block or cluster should take whole groups.
  std::optional<int64_t> fit_columns() {
    const int64_t unit = std::lcm<int64_t>(g_.group_channels, pack_) / pack_;
    const int64_t most = std::min({problem_.channels / pack_, kMostTileChannels / pack_, column_threads()});
    if (unit > most) return {};
    // Narrow tiles make more of them, but what comes from memory should come in whole cache lines.
    const int64_t element = size_of(problem_.dtype);
    const int64_t least_bytes = problem_.elements() * element > target_.cache_bytes ? 128 : 64;
    int64_t lanes = std::min(round_up(ceil_div(least_bytes, pack_ * element), unit), most / unit * unit);
    while (2 * lanes <= most && g_.rows <= column_threads() / (2 * lanes) * held_ &&
           (cut_tiles(lanes) >= 2 * target_.multiprocessors || lanes * g_.rows < kWarpSize)) {
      lanes *= 2;
    }
    cut_tiles(lanes);
    const int64_t loads = ceil_div(g_.rows, g_.depth * held_);
    const int64_t parts = std::clamp<int64_t>(power_of_two_from(loads), least_cluster(), largest_cluster());
    if (target_.path == Path::Auto && loads > parts * kMostColumnRounds) return {};
    return cut_rows(parts);
  }

  const NormProblem& problem_;
  Request request_;
  const Target& target_;
  bool is_group_;
  int64_t sets_;
  int64_t held_;  // Packs of x, for each thread.
  int64_t pack_;  // In elements.
  int64_t partial_bytes_;
  Geometry g_;
  NormPlan plan_;
};

bool allows_packs(const NormProblem& problem, const void* x, std::initializer_list<const void*> others) {
  auto excess = [](const void* tensor) { return reinterpret_cast<uintptr_t>(tensor) % kPackBytes; };
  auto is_like_x = [&](const void* tensor) { return tensor == nullptr || excess(tensor) == excess(x); };
  return std::ranges::all_of(others, is_like_x) && (!has_columns(problem) || excess(x) == 0);
}

}  // namespace

NormPlan plan_norm(const NormForward& forward, const Target& target) {
  const bool packed = allows_packs(forward.problem, forward.x, {forward.y});
  return Planner(forward.problem, {false, packed, forward.y != nullptr}, target).plan();
}

NormPlan plan_norm(const NormBackward& backward, const Target& target) {
  const bool packed = allows_packs(backward.problem, backward.x, {backward.dy, backward.dx});
  const bool parameters = backward.dscale != nullptr || backward.dbias != nullptr;
  return Planner(backward.problem, {true, packed, backward.dx != nullptr, parameters}, target).plan();
}

int64_t workspace_bytes(const NormProblem& problem, const Target& target) {
  int64_t bytes = 0;
  for (const bool backward : {false, true}) {
    for (const bool packed : {false, true})
      bytes = std::max(bytes, Planner(problem, {backward, packed}, target).plan().workspace_bytes);
  }
  return bytes;
}

std::string name_of(const KernelLaunch& launch) {
  if (launch.kernel == Kernel::Conclude) return "conclude";
  if (launch.kernel == Kernel::ParameterGradients) return "parameter_gradients";
  constexpr const char* kPhases[] = {"block", "reduce", "apply", "frozen"};
  return text("{}_{}", launch.kernel == Kernel::Planes ? "planes" : "columns",
              launch.cluster() > 1 ? "cluster" : kPhases[static_cast<int>(launch.geometry.phase)]);
}

}  // namespace nybble::cuda
