#include "training/cuda/plan.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <optional>

#include "base/arithmetic.h"

namespace nybble::cuda {
namespace {

// These limits were fitted on an H200.
constexpr int kSplitPlaneThreads = 128;
constexpr int kSplitColumnThreads = 256;
// Rounds before the last are read again, mostly from the cache. Past these, a split costs no more.
constexpr int kMostPlaneRounds = 2;
constexpr int kMostColumnRounds = 4;
constexpr int kManyWaves = 4;          // Of blocks, so that it matters little how full the last is.
constexpr int kMostSerialRounds = 64;  // Bounds the error of a thread's sums.
constexpr int kMostShortTeam = 4;      // Each row of a warp then fills a sector of memory with float32.

struct Request {
  bool backward = false;
  bool packed = true;   // The tensors start equally far from a pack.
  bool aligned = true;  // x starts on a pack.
  bool output = true;
  bool parameter_gradients = true;
};

int narrow(int64_t count) {
  if (count > std::numeric_limits<int>::max())
    fail(ErrorKind::Unsupported, "norm: the tensor has too many or too large groups for the CUDA kernels");
  return static_cast<int>(count);
}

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
        shared_held_(request.backward ? kHeldPacks / 2 : kHeldPacks),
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
  bool is_cached() const { return problem_.elements() * size_of(problem_.dtype) <= target_.cache_bytes; }
  bool tries_whole() const { return !is_frozen() && target_.path != Path::Split; }
  int largest_cluster() const { return target_.path == Path::Block ? 1 : target_.largest_cluster(); }
  int least_cluster() const {
    return target_.path == Path::Cluster || target_.path == Path::Grid ? std::min(2, largest_cluster()) : 1;
  }
  // How many clusters run at once, if a block takes a whole multiprocessor.
  int64_t wave_of(int64_t cluster) const {
    return cluster == 1 ? target_.multiprocessors : target_.residency.clusters[cluster];
  }

  void add(Kernel kernel, Phase phase, int64_t blocks, int64_t threads) {
    auto inverse = [](int divisor) { return UINT32_MAX / std::max(divisor, 1); };
    g_.inverse = {inverse(g_.groups), inverse(g_.group_channels), inverse(g_.lanes),
                  inverse(g_.parts),  inverse(g_.tiles),          inverse(g_.depth)};
    g_.phase = phase;
    // The planes' second pass would take the room of the first.
    const bool starts_early = target_.starts_launches_early && plan_.count > 0 && kernel != Kernel::Planes;
    if (blocks > 0)
      plan_.launches[plan_.count++] = {kernel, narrow(blocks), narrow(threads), g_, starts_early};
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
  int64_t lay_out_slots(int64_t held) {
    g_.rows = is_group_ ? g_.group_channels : problem_.batch;
    g_.row_stride = problem_.positions * (is_group_ ? 1 : problem_.channels);
    const int64_t packs = std::max<int64_t>(narrow(problem_.positions / pack_), 1);
    // Two lanes fill a sector of memory, and a small set may as well use its whole warp.
    const int64_t least = std::min(packs, std::max<int64_t>(2, kWarpSize / g_.rows));
    const int64_t lanes = std::max(ceil_div(packs, held), least);
    g_.team = keeps_channel_sums() ? kWarpSize : 1;
    while (round_up(lanes, g_.team) > lanes + lanes / 8) g_.team /= 2;
    g_.lanes = narrow(round_up(lanes, g_.team));
    return narrow(narrow(g_.rows) * int64_t{g_.lanes});
  }

  int64_t plane_pieces() const { return keeps_channel_sums() ? g_.lanes / g_.team : 0; }

  void plan_planes() {
    g_.ragged = !g_.packed || !request_.aligned || problem_.positions % pack_ != 0;
    if (target_.path == Path::Grid && plan_grid()) return;
    if (tries_whole() && plan_whole_planes(1)) return;
    if (target_.path == Path::Auto && !is_cached() && plan_grid()) return;
    if (tries_whole() && plan_whole_planes(target_.path == Path::Auto ? kMostPlaneRounds : INT32_MAX)) return;

    // Some waves of blocks, so that the last matters little, but few enough for each to merge them all.
    const int64_t slots = lay_out_slots(kHeldPacks);
    const int64_t threads =
        std::min<int64_t>({kSplitPlaneThreads, target_.largest_block, round_up(slots, kWarpSize)});
    const int64_t loads = ceil_div(slots, threads);
    const int64_t wanted = std::max(ceil_div(16 * target_.multiprocessors, sets_), ceil_div(loads, 2));
    g_.rounds = narrow(ceil_div(loads, std::min(wanted, 4 * threads)));
    g_.parts = narrow(ceil_div(loads, g_.rounds));
    if (is_frozen()) return add(Kernel::Planes, Phase::Frozen, sets_ * g_.parts, threads);
    reserve(plane_pieces(), g_.parts * partial_bytes_);
    add(Kernel::Planes, Phase::Reduce, sets_ * g_.parts, threads);
    if (needs_summaries()) add(Kernel::Planes, Phase::Apply, sets_ * g_.parts, threads);
  }

  // Each `plan_` that returns false has added nothing.
  bool plan_whole_planes(int64_t most_rounds) {
    const int64_t slots = lay_out_slots(kHeldPacks);
    const int64_t most = std::min(most_plane_threads(request_.backward, g_.ragged), target_.largest_block);
    // With two blocks or more on a multiprocessor, one loads while another waits.
    auto is_crowded = [&](int64_t parts) {
      return slots > parts * (2 * sets_ * parts <= target_.multiprocessors ? most / 8 : most / 2);
    };
    g_.parts = least_cluster();
    while (2 * g_.parts <= largest_cluster() && is_crowded(g_.parts)) g_.parts *= 2;
    const int64_t share = ceil_div(slots, g_.parts);
    g_.rounds = narrow(ceil_div(share, most));
    const bool leaves_device_idle = (share > most / 2 && 2 * sets_ < wave_of(g_.parts)) ||
                                    (g_.rounds > 1 && sets_ < kManyWaves * wave_of(g_.parts));
    if (g_.rounds > most_rounds || (target_.path == Path::Auto && leaves_device_idle)) return false;
    reserve(plane_pieces(), 0);
    add(Kernel::Planes, Phase::Whole, sets_ * g_.parts, round_up(ceil_div(share, g_.rounds), kWarpSize));
    return true;
  }

  bool plan_grid() {
    const int64_t slots = lay_out_slots(shared_held_);
    const int64_t threads =
        std::min<int64_t>({kGridThreads, target_.largest_block, round_up(slots, kWarpSize)});
    const int64_t parts = ceil_div(slots, threads);
    const int64_t room = target_.multiprocessors * std::min(target_.residency.grid_blocks, kGridBlocks);
    if (is_frozen() || g_.ragged || parts > std::min(threads, room)) return false;
    g_.parts = narrow(parts);
    g_.rounds = 1;
    narrow(sets_ * parts + room);
    reserve(plane_pieces(), parts * partial_bytes_);
    add(Kernel::Planes, Phase::Grid, std::min(sets_ * parts, room), threads);
    return true;
  }

  // The number of tiles in all.
  int64_t cut_tiles(int64_t lanes, int64_t threads) {
    g_.lanes = narrow(lanes);
    g_.tiles = narrow(ceil_div(problem_.channels / pack_, lanes));
    g_.depth = narrow(std::min(g_.rows, std::min<int64_t>(threads, target_.largest_block) / lanes));
    return int64_t{g_.samples} * g_.tiles;
  }

  // The rounds of one block, were it to take a whole tile.
  int64_t tile_rounds() const { return ceil_div(g_.rows, g_.depth * shared_held_); }

  // The number of blocks. The depth shrinks to what the rounds need.
  int64_t cut_rows(int64_t parts) {
    g_.parts = narrow(parts);
    g_.part_rows = narrow(ceil_div(g_.rows, parts));
    g_.rounds = narrow(ceil_div(g_.part_rows, g_.depth * shared_held_));
    g_.depth = narrow(ceil_div(g_.part_rows, g_.rounds * shared_held_));
    g_.level_team = narrow(std::bit_floor<uint64_t>(std::clamp<int64_t>(g_.depth / pack_, 1, kWarpSize)));
    return parts * g_.samples * g_.tiles;
  }

  int64_t column_threads() const { return round_up(g_.lanes * g_.depth, kWarpSize); }

  void plan_columns() {
    g_.packed = g_.packed && request_.aligned && problem_.channels % pack_ == 0;
    if (!g_.packed) pack_ = 1;
    g_.rows = problem_.positions * (is_group_ ? 1 : problem_.batch);
    g_.row_stride = problem_.channels;
    if (tries_whole() && (plan_short_columns() || plan_whole_columns())) return;

    const int64_t packs = problem_.channels / pack_;
    const int64_t widest = !g_.packed ? kWarpSize : is_cached() ? 8 : 16;
    const int64_t tiles = cut_tiles(ceil_div(packs, ceil_div(packs, widest)), kSplitColumnThreads);
    // Whole waves of blocks, and few, since each must be set up and merged.
    const int64_t wave = kMostColumnThreads / kSplitColumnThreads * target_.multiprocessors;
    const int64_t least_parts = ceil_div(tile_rounds(), kMostSerialRounds);
    const int64_t waves = std::max(ceil_div(tiles * least_parts, wave), int64_t{8 * tiles > wave ? 8 : 1});
    const int64_t blocks = cut_rows(std::clamp(waves * wave / tiles, least_parts, tile_rounds()));
    if (is_frozen()) return add(Kernel::Columns, Phase::Frozen, blocks, column_threads());
    reserve(g_.parts, sizeof(Summary));
    add(Kernel::Columns, Phase::Reduce, blocks, column_threads());
    if (needs_summaries()) add_finish(Kernel::Conclude, sets_, int64_t{g_.group_channels} * g_.pieces);
    if (request_.output) add(Kernel::Columns, Phase::Apply, blocks, column_threads());
  }

  bool plan_short_columns() {
    if (is_group_ || least_cluster() > 1 || g_.rows > kMostShortTeam * kHeldPacks) return false;
    g_.team = narrow(power_of_two_from(ceil_div(g_.rows, kHeldPacks)));
    add(Kernel::Short, Phase::Whole, ceil_div(sets_ * g_.team, kShortThreads), kShortThreads);
    return true;
  }

  bool plan_whole_columns() {
    const int64_t unit = std::lcm<int64_t>(g_.group_channels, pack_) / pack_;
    const int64_t threads = std::min(kMostColumnThreads, target_.largest_block);
    const int64_t most = std::min({problem_.channels / pack_, kMostTileChannels / pack_, threads});
    if (unit > most) return false;
    // Narrow tiles make more of them, but what comes from memory should come in whole cache lines.
    const int64_t least_lanes = ceil_div(is_cached() ? 64 : 128, pack_ * size_of(problem_.dtype));
    int64_t lanes = std::min(round_up(least_lanes, unit), most / unit * unit);
    while (2 * lanes <= most && g_.rows <= threads / (2 * lanes) * shared_held_ &&
           (cut_tiles(lanes, threads) >= 2 * target_.multiprocessors || lanes * g_.rows < kWarpSize)) {
      lanes *= 2;
    }
    // The largest clusters that have work and all run at once, if any do.
    const int64_t tiles = cut_tiles(lanes, threads);
    const int64_t largest = std::min<int64_t>(largest_cluster(), kMostTileTotals / (lanes * pack_));
    int64_t parts = std::clamp<int64_t>(tile_rounds(), least_cluster(), largest);
    const bool has_many_waves = tiles >= kManyWaves * wave_of(parts);
    while (!has_many_waves && parts > least_cluster() && tiles > wave_of(parts)) --parts;
    if (target_.path == Path::Auto && tile_rounds() > parts * kMostColumnRounds) return false;
    const int64_t blocks = cut_rows(parts);
    g_.team = narrow(std::min<int64_t>(kWarpSize, power_of_two_from(g_.group_channels * parts)));
    while (g_.team > 1 && g_.team * lanes * pack_ > column_threads() * g_.group_channels) g_.team /= 2;
    reserve(keeps_channel_sums() ? parts : 0, 0);
    add(Kernel::Columns, Phase::Whole, blocks, column_threads());
    return true;
  }

  const NormProblem& problem_;
  Request request_;
  const Target& target_;
  bool is_group_;
  int64_t sets_;
  int64_t shared_held_;  // Packs of x for each thread, in the kernels that are short of registers.
  int64_t pack_;         // In elements.
  int64_t partial_bytes_;
  Geometry g_;
  NormPlan plan_;
};

uintptr_t excess(const void* tensor) { return reinterpret_cast<uintptr_t>(tensor) % kPackBytes; }
bool is_like(const void* tensor, const void* x) { return tensor == nullptr || excess(tensor) == excess(x); }

}  // namespace

int Target::largest_cluster() const {
  int size = 1;
  while (size < kLargestCluster && residency.clusters[size + 1] > 0) ++size;
  return size;
}

NormPlan plan_norm(const NormForward& forward, const Target& target) {
  const Request request{false, is_like(forward.y, forward.x), excess(forward.x) == 0, forward.y != nullptr};
  return Planner(forward.problem, request, target).plan();
}

NormPlan plan_norm(const NormBackward& backward, const Target& target) {
  const Request request{true, is_like(backward.dy, backward.x) && is_like(backward.dx, backward.x),
                        excess(backward.x) == 0, backward.dx != nullptr,
                        backward.dscale != nullptr || backward.dbias != nullptr};
  return Planner(backward.problem, request, target).plan();
}

int64_t workspace_bytes(const NormProblem& problem, const Target& target) {
  int64_t bytes = 0;
  auto include = [&](Request request) {
    bytes = std::max(bytes, Planner(problem, request, target).plan().workspace_bytes);
  };
  for (const bool packed : {false, true}) {
    include({false, packed});
    for (const bool parameter_gradients : {false, true})
      include({true, packed, true, true, parameter_gradients});
  }
  return bytes;
}

std::string name_of(const KernelLaunch& launch) {
  if (launch.kernel == Kernel::Conclude) return "conclude";
  if (launch.kernel == Kernel::ParameterGradients) return "parameter_gradients";
  if (launch.kernel == Kernel::Short) return "columns_short";
  constexpr const char* kPhases[] = {"block", "grid", "reduce", "apply", "frozen"};
  return text("{}_{}", launch.kernel == Kernel::Planes ? "planes" : "columns",
              launch.cluster() > 1 ? "cluster" : kPhases[static_cast<int>(launch.geometry.phase)]);
}

}  // namespace nybble::cuda
