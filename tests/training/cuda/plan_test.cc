#include "base/error.h"
#include "training/cuda/support.h"

namespace nybble::cuda {
namespace {

using enum NormKind;
using enum NormLayout;

constexpr Target kH200{
    .multiprocessors = 132, .cache_bytes = 50 << 20, .residency = {{0, 0, 66, 39, 30, 22, 17, 15, 15}, 4}};
constexpr Target kT4{.multiprocessors = 40, .cache_bytes = 4 << 20, .residency = {.grid_blocks = 1}};

std::array<NormPlan, 2> plans_for(const NormProblem& problem, const Target& target) {
  alignas(16) static float any;
  return {
      plan_norm(NormForward{.problem = problem, .x = &any, .y = &any}, target),
      plan_norm(NormBackward{.problem = problem, .x = &any, .dy = &any, .dx = &any, .dscale = &any}, target)};
}

std::string launches_for(const NormProblem& problem, const Target& target) {
  std::vector<std::string> directions;
  for (const NormPlan& plan : plans_for(problem, target)) {
    std::vector<std::string> names;
    for (const KernelLaunch& launch : plan) names.push_back(name_of(launch));
    directions.push_back(join(names, " "));
  }
  return join(directions, "; ");
}

NormProblem shaped(NormKind kind, NormLayout layout, DType dtype, int64_t batch, int64_t channels,
                   int64_t positions) {
  return {kind, layout, dtype, DType::F32, batch, channels, positions, 32};
}

TEST(CudaPlan, ReadsOnceWhatFitsInAClustersRegisters) {
  for (const NormProblem& problem : {shaped(Group, ChannelsFirst, DType::F32, 256, 256, 128 * 128),
                                     shaped(Batch, ChannelsFirst, DType::F32, 16, 1536, 33 * 33)}) {
    for (const NormPlan& plan : plans_for(problem, kH200)) {
      EXPECT_EQ(name_of(plan.launches[0]), "planes_cluster");
      EXPECT_EQ(plan.launches[0].geometry.rounds, 1);
    }
  }
}

TEST(CudaPlan, ReadsLargerSetsOnceInAGrid) {
  const NormProblem problem = shaped(Batch, ChannelsFirst, DType::F32, 16, 32, 256 * 256);
  EXPECT_EQ(launches_for(problem, kH200), "planes_grid; planes_grid");
  EXPECT_EQ(launches_for(problem, kT4), "planes_reduce planes_apply; planes_reduce planes_apply");
}

TEST(CudaPlan, GivesSmallProblemsTheFewestLaunches) {
  for (const int64_t channels : {256, 32768}) {
    const NormProblem problem = shaped(Batch, ChannelsFirst, DType::F32, 16, channels, 1);
    EXPECT_EQ(launches_for(problem, kH200), "columns_short; columns_short");
    EXPECT_EQ(workspace_bytes(problem, kH200), 0);
  }
  EXPECT_EQ(launches_for(shaped(Group, ChannelsLast, DType::F16, 2, 320, 64 * 64), kH200),
            "columns_cluster; columns_cluster parameter_gradients");
}

TEST(CudaPlan, FillsTheDeviceWithFewSets) {
  for (const Target& target : {kH200, kT4}) {
    for (const NormLayout layout : kLayouts) {
      for (const NormProblem& problem : {shaped(Group, layout, DType::F16, 1, 128, 512 * 512),
                                         shaped(Batch, layout, DType::F32, 16, 32, 256 * 256),
                                         shaped(Batch, layout, DType::F32, 1, 3, 1024 * 1024)}) {
        for (const NormPlan& plan : plans_for(problem, target))
          EXPECT_GE(plan.launches[0].blocks, target.multiprocessors * 0.7) << launches_for(problem, target);
      }
    }
  }
}

TEST(CudaPlan, StaysWithinTheLimitsAndCoversEveryRow) {
  Random random(1);
  auto up_to = [&](int bits) {
    return random_between(random, 1, int64_t{1} << random_between(random, 0, bits));
  };
  for (int trial = 0; trial < 20'000; ++trial) {
    NormProblem problem =
        shaped(kKinds[trial % 2], kLayouts[trial / 2 % 2], kDTypes[trial % 3], up_to(12), 0, up_to(32));
    problem.groups = up_to(6);
    problem.channels = problem.groups * up_to(10);
    if (problem.elements() > int64_t{1} << 33) continue;
    const Target& target = trial % 5 == 0 ? kT4 : kH200;
    SCOPED_TRACE(trial);
    int shared_held = kHeldPacks;
    for (const NormPlan& plan : plans_for(problem, target)) {
      const KernelLaunch& launch = plan.launches[0];
      const Geometry& g = launch.geometry;
      ASSERT_LE(plan.workspace_bytes, workspace_bytes(problem, target));
      ASSERT_LE(launch.cluster(), target.largest_cluster());
      ASSERT_EQ(launch.blocks % launch.cluster(), 0);
      ASSERT_EQ(launch.threads % kWarpSize, 0);
      const int64_t pack = g.packed ? kPackBytes / size_of(problem.dtype) : 1;
      const bool is_grid = g.phase == Phase::Grid;
      if (is_grid) {
        ASSERT_LE(launch.blocks, target.multiprocessors * target.residency.grid_blocks);
        ASSERT_LE(g.parts, std::min(launch.blocks, launch.threads));
      }
      if (launch.kernel == Kernel::Planes) {
        ASSERT_LE(launch.threads,
                  is_grid ? kGridThreads : most_plane_threads(shared_held < kHeldPacks, g.ragged));
        ASSERT_GE(int64_t{g.lanes} * (is_grid ? shared_held : kHeldPacks), problem.positions / pack);
        ASSERT_GE(int64_t{g.parts} * g.rounds * launch.threads, g.rows * g.lanes);
      } else if (launch.kernel == Kernel::Short) {
        ASSERT_GE(g.team * kHeldPacks, g.rows);
        ASSERT_GE(int64_t{launch.blocks} * launch.threads, problem.channels * g.team);
      } else {
        ASSERT_LE(launch.threads, kMostColumnThreads);
        ASSERT_LE(g.lanes * pack, kMostTileChannels);
        ASSERT_LE(g.lanes * pack * launch.cluster(), kMostTileTotals);
        ASSERT_GE(g.lanes * pack * g.tiles, problem.channels);
        ASSERT_GE(int64_t{g.parts} * g.rounds * g.depth * shared_held, g.rows);
      }
      shared_held /= 2;
    }
  }
}

TEST(CudaPlan, RefusesCountsThatTheKernelsCannotHold) {
  EXPECT_THROW(plans_for(shaped(Group, ChannelsFirst, DType::F16, 1 << 27, 32, 2), kH200), Error);
  EXPECT_THROW(plans_for(shaped(Batch, ChannelsFirst, DType::F16, 1, 1, int64_t{1} << 50), kH200), Error);
}

}  // namespace
}  // namespace nybble::cuda
