#include <algorithm>
#include <cmath>
#include <thread>

#include "base/error.h"
#include "base/shared_library.h"
#include "training/cuda/norm.h"
#include "training/cuda/support.h"

namespace nybble::cuda {
namespace {

using enum bench::NormArray;

class CudaNorm : public CudaTest {
 protected:
  // Calls `check(problem, device, target)` for each kind, layout and forced path, on the devices in turn.
  template <class Check>
  void for_each_path(NormProblem problem, Check check) {
    size_t turn = 0;
    for (const NormKind kind : kKinds) {
      for (const NormLayout layout : kLayouts) {
        for (const Path path : {Path::Split, Path::Block, Path::Cluster, Path::Grid}) {
          problem.kind = kind;
          problem.layout = layout;
          const Device& device = *devices_[turn++ % devices_.size()];
          SCOPED_TRACE(text("path {}, device {}", kPathNames[static_cast<int>(path)], device.index()));
          check(problem, device, forced(device, path, 128));
        }
      }
    }
  }

  Random random_{7};
};

TEST_F(CudaNorm, MakesNoContextOnADeviceThatWasNotAskedFor) {
  if (!devices_[0]->description().emulated) GTEST_SKIP() << "only the emulation tells";
  const auto take_chosen_devices = reinterpret_cast<unsigned (*)()>(
      find_library_symbol(std::getenv("NYBBLE_CUDA_MODULE"), "take_chosen_devices"));
  take_chosen_devices();
  std::thread([&] {
    for (const int index : {2, 2, 1}) Stream(*devices_[index]).wait();
  }).join();
  EXPECT_EQ(take_chosen_devices(), 0b110);
}

template <class T>
T pick(Random& random, const std::vector<T>& choices) {
  return choices[random_between(random, 0, std::ssize(choices) - 1)];
}

NormCase seeded_case(Random& random) {
  auto one_in = [&](int count) { return random_between(random, 1, count) == 1; };
  NormProblem problem{.kind = kKinds[one_in(2)],
                      .layout = kLayouts[one_in(2)],
                      .dtype = kDTypes[random_between(random, 0, 2)],
                      .parameter_dtype = one_in(2) ? DType::F32 : kDTypes[random_between(random, 1, 2)],
                      .activation = static_cast<NormActivation>(random_between(random, 0, 2))};
  problem.frozen = problem.kind == NormKind::Batch && one_in(4);
  do {
    problem.batch = pick<int64_t>(random, {1, 1, 2, 3, 5, 19, 70});
    problem.groups = pick<int64_t>(random, {1, 2, 3, 4, 8, 13});
    problem.channels = problem.groups * pick<int64_t>(random, {1, 1, 2, 3, 4, 8, 10, 24, 41, 520});
    problem.positions = one_in(2) ? pick<int64_t>(random, {1, 2, 7, 8, 49, 64, 1024, 1089, 5003})
                                  : random_between(random, 1, 300);
  } while (problem.elements() > 24'000 || problem.statistics() > (problem.layout == kLayouts[0] ? 40 : 600));

  NormCase seeded(problem, random);
  seeded.is_padded = one_in(2);
  seeded.running.batch_weight = pick<float>(random, {0.1F, 0.7F, 1});
  if (one_in(2)) seeded.running.convention = RunningVariance::Biased;
  const int shared_shift = one_in(5) ? random_between(random, 1, 7) : 0;
  for (const auto array : {X, Dy, Y, Dx}) seeded.shifts[array] = one_in(16) ? 1 : shared_shift;
  for (const auto array : {Scale, Bias, Y, NewMean, NewVariance, Dx, Dscale, Dbias}) {
    if (one_in(5)) seeded.arrays[array] = {};
  }
  if (one_in(10)) {
    seeded.runs_backward = false;
    seeded.arrays[Mean] = seeded.arrays[Inverse] = {};
  }
  return seeded;
}

// The emulated devices run their threads in different orders, which must not change a bit.
TEST_F(CudaNorm, SeededProblemsMatchFloat64OnEveryPathAndRepeatExactly) {
  std::set<std::string> launched;
  for (int seed = 0; seed < (std::getenv("NYBBLE_TEST_ALL") != nullptr ? 6000 : 400); ++seed) {
    SCOPED_TRACE(text("seed {}", seed));
    Random random(seed);
    NormCase first = seeded_case(random);
    const Device& device = *pick(random, devices_);
    const Target target =
        forced(device, kPaths[seed % std::size(kPaths)], pick<int>(random, {32, 64, 96, 1024}));
    for (const std::string& name : first.run(device, target)) launched.insert(name);
    ASSERT_TRUE(first.matches_float64());

    const Device& next = *devices_[(device.index() + 1) % devices_.size()];
    NormCase second = first;
    second.run(next.target().largest_cluster() >= target.largest_cluster() && next.description().emulated
                   ? next
                   : device,
               target);
    ASSERT_TRUE(first.has_same_bits(second));
  }
  for (const std::string layout : {"planes_", "columns_"}) {
    for (const char* phase : {"block", "reduce", "apply", "frozen"})
      EXPECT_TRUE(launched.contains(layout + phase));
    EXPECT_TRUE(launched.contains(layout + "cluster") || devices_[0]->target().largest_cluster() == 1);
  }
  EXPECT_TRUE(launched.contains("planes_grid") && launched.contains("columns_short"));
}

TEST_F(CudaNorm, FillsTheLargestBlocksAndClusters) {
  const Device& device = *devices_[0];
  for (const NormLayout layout : kLayouts) {
    NormCase full({.layout = layout, .batch = 1, .channels = 8, .positions = 32768}, random_);
    full.run(device, forced(device, Path::Cluster));
    EXPECT_TRUE(full.matches_float64());
  }
}

TEST_F(CudaNorm, AGridTakesManySetsInTurn) {
  for (const Device* device : devices_) {
    Target target = forced(*device, Path::Grid, 64);
    target.multiprocessors = 7;
    target.residency.grid_blocks = 1;
    for (const NormKind kind : kKinds) {
      const DType dtype = kDTypes[random_between(random_, 0, 2)];
      NormCase turns(
          {.kind = kind, .dtype = dtype, .batch = 3, .channels = 22, .positions = 1000, .groups = 11},
          random_);
      EXPECT_EQ(std::ranges::count(turns.run(*device, target), "planes_grid"), 2);
      EXPECT_TRUE(turns.matches_float64());
    }
  }
}

TEST_F(CudaNorm, KeepsASmallVarianceBesideALargeMean) {
  for_each_path({.batch = 2, .channels = 4, .positions = 8192, .epsilon = 0},
                [&](auto problem, auto& device, auto target) {
                  NormCase offset(problem, random_, 100, 0.01 * std::sqrt(3));
                  offset.run(device, target);
                  EXPECT_TRUE(offset.matches_float64());
                  EXPECT_NEAR(offset.arrays[Inverse].real(0), 100, 2);
                });
}

TEST_F(CudaNorm, GivesExactlyTheBiasForAConstant) {
  for_each_path({.batch = 3, .channels = 4, .positions = 331}, [&](auto problem, auto& device, auto target) {
    for (const double value : {0.1, -12345.678, 3e30}) {
      NormCase constant(problem, random_, value, 0);
      constant.run(device, target);
      for (int64_t i = 0; i < problem.elements(); ++i) {
        const int64_t channel = (problem.layout == NormLayout::ChannelsLast ? i : i / problem.positions) % 4;
        ASSERT_EQ(constant.arrays[Y].real(i), constant.arrays[Bias].real(channel)) << value;
      }
    }
  });
}

TEST_F(CudaNorm, StaysAccurateInALongSet) {
  const Device& device = *devices_[0];
  for (const NormLayout layout : kLayouts) {
    NormCase lengthy({.layout = layout, .batch = 1, .channels = 4, .positions = 1 << 19}, random_, 3, 1);
    lengthy.arrays[Y] = lengthy.arrays[Dx] = {};
    lengthy.run(device, device.target());
    EXPECT_TRUE(lengthy.matches_float64());
  }
}

TEST_F(CudaNorm, KeepsANanWithinItsSet) {
  const NormProblem shape{
      .batch = 2, .channels = 8, .positions = 37, .groups = 4, .activation = NormActivation::Relu};
  for_each_path(shape, [&](auto problem, auto& device, auto target) {
    NormCase tainted(problem, random_);
    tainted.arrays[X].set_real(101, NAN);
    tainted.run(device, target);
    EXPECT_TRUE(tainted.matches_float64());
  });
}

TEST_F(CudaNorm, SiluIsFiniteForLargeArguments) {
  NormCase steep({.batch = 1, .channels = 2, .positions = 500, .activation = NormActivation::Silu}, random_);
  steep.arrays[Scale].set_real(0, 100);
  steep.arrays[Scale].set_real(1, -1e6);
  steep.run(*devices_[0], devices_[0]->target());
  EXPECT_TRUE(steep.matches_float64());
}

TEST_F(CudaNorm, WritesTheResultsOfNoElements) {
  for (const NormProblem& shape : {NormProblem{.batch = 0, .channels = 6, .positions = 5, .groups = 2},
                                   NormProblem{.batch = 2, .channels = 6, .positions = 0, .groups = 2},
                                   NormProblem{.batch = 2, .channels = 0, .positions = 5}}) {
    for_each_path(shape, [&](auto problem, auto& device, auto target) {
      NormCase empty(problem, random_);
      empty.run(device, target);
      for (const auto array : {Mean, Inverse, Dscale, Dbias}) {
        for (int64_t i = 0; i < empty.arrays[array].size(); ++i) EXPECT_EQ(empty.arrays[array].real(i), 0);
      }
      for (int64_t c = 0; c < empty.arrays[NewMean].size(); ++c) {
        EXPECT_EQ(empty.arrays[NewMean].real(c), empty.arrays[OldMean].real(c));
        EXPECT_EQ(empty.arrays[NewVariance].real(c), empty.arrays[OldVariance].real(c));
      }
    });
  }
}

TEST_F(CudaNorm, UpdatesARunningVarianceInPlaceByEitherConvention) {
  for (const Device* device : devices_) {
    for (const auto& [convention, expected] :
         {std::pair{RunningVariance::Biased, 2.091667}, {RunningVariance::Unbiased, 2.2}}) {
      const GuardedArray x(
          *device, Tensor::of_reals(DType::F32, {12}, {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}}), 0, false);
      const GuardedArray variance(*device, Tensor::of_reals(DType::F32, {1}, {{1}}), 0, false);
      NormForward forward{{.kind = NormKind::Batch, .batch = 2, .channels = 1, .positions = 6}, x.address()};
      forward.running = {
          .variance = variance.address(), .new_variance = variance.address(), .convention = convention};
      const Owned workspace = allocate(*device, norm_workspace_bytes(forward.problem, device->index()));
      forward.workspace = workspace.get();
      const Stream stream(*device);
      norm_forward(forward, device->index(), stream.handle());
      stream.wait();
      EXPECT_NEAR(variance.read().real(0), expected, 1e-6);
    }
  }
}

TEST_F(CudaNorm, RefusesAMissingWorkspaceOrDevice) {
  float unused = 0;
  const NormBackward backward{.problem = {.batch = 2, .channels = 4, .positions = 6}, .dscale = &unused};
  EXPECT_THROW(norm_backward(backward, 0, nullptr), Error);
  EXPECT_EQ(norm_refusal(99), text("there is no CUDA device 99; the last is {}", devices_.size() - 1));
}

}  // namespace
}  // namespace nybble::cuda
