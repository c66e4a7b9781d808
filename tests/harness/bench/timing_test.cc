#include <gtest/gtest.h>

#include "harness/bench/baseline.h"
#include "harness/seeded.h"
#include "scripted_backend.h"

namespace nybble::bench {
namespace {

constexpr const char* kSmall = "small: Relu(f32[4])";
// A quantizing launch, a product and a transpose.
constexpr const char* kThreeRoles =
    "Transpose(MatMulInteger(QuantizeLinear(f32[3,8], 0.01, u8{128}), const i8[8,5]))";

double duration_by_role(const Launch& launch) {
  return launch.work.role == Role::Compute ? 1000 : launch.work.role == Role::Quantize ? 200 : 30;
}

TEST(Statistics, DescribeTheSamples) {
  const Summary summary = summarize({50, 10, 40, 20, 30});
  EXPECT_EQ(summary.median, 30);
  EXPECT_EQ(summary.minimum, 10);
  EXPECT_DOUBLE_EQ(summary.p90, 46);
  EXPECT_DOUBLE_EQ(summary.spread, 20.0 / 30);
}

TEST(Timing, RolesSplitTheTimeWhateverKernelsAreNamed) {
  for (const char* name : {"gemm", "quantize_input", "transpose", "upload"}) {
    Script script{duration_by_role, [&](const Launch&) { return name; }};
    const CaseResult result = script.measure(kThreeRoles);
    ASSERT_EQ(result.kernels.size(), 3);
    EXPECT_EQ(result.kernels[1].name, name);
    EXPECT_EQ(result.compute.median, 1000);
    EXPECT_EQ(result.total.median, 1230);
    EXPECT_EQ(result.work().flops, 2 * 3 * 8 * 5);
  }
}

TEST(Timing, OperationsCountGroups) {
  const CaseResult result = Script{duration_by_role}.measure("conv(in=8, out=4, size=3, kernel=3, groups=2)");
  EXPECT_EQ(result.work().flops, 2 * 4 * (4 * 3 * 3));
  EXPECT_EQ(result.kernels.size(), 1);
}

TEST(Timing, TimersDoNotReachTheWallTime) {
  Script script{.duration_us = duration_by_role, .timer_cost_us = 500};
  EXPECT_EQ(script.measure(kThreeRoles).wall.p90, 1230);
}

TEST(Timing, SlowCasesStillGetTheLeastCounts) {
  const CaseResult result = Script{[](const Launch&) { return 5e6; }}.measure(kSmall);
  EXPECT_EQ(result.warmup, 3);
  EXPECT_EQ(result.iterations, 10);
  EXPECT_FALSE(result.too_few_runs());
}

TEST(Timing, FewerRunsAreAllowedButUnreliable) {
  for (const auto& [warmup, iterations] : {std::pair{2, 10}, {3, 9}, {0, 1}}) {
    Script script;
    Schedule schedule = script.schedule();
    schedule.warmup = warmup;
    schedule.iterations = iterations;
    const CaseResult result = measure(*script.benchmark(kSmall).make(), schedule);
    EXPECT_EQ(result.warmup, warmup);
    EXPECT_EQ(result.iterations, iterations);
    EXPECT_TRUE(result.too_few_runs());
  }
}

TEST(Timing, WarmingUpOutlastsTheRiseOfAGpusClocks) {
  Script script;
  // Idle clocks look settled at first, and then rise for longer than the least warm-up.
  script.duration_us = [&](const Launch&) {
    return std::clamp(6500 - script.clock_us / 100, 1000.0, 5000.0);
  };
  Schedule schedule = script.schedule();
  schedule.on_gpu = true;
  schedule.warmup = 3;
  schedule.iterations = 10;
  EXPECT_EQ(measure(*script.benchmark(kSmall).make(), schedule).compute.p90, 1000);
}

TEST(Timing, NoiseCallsForMoreRuns) {
  harness::Random random(1);
  auto measure_with = [&](double noise) {
    return Script{[&](const Launch&) { return 500 * (1 + noise * random.fraction()); }}.measure(kSmall);
  };
  const CaseResult quiet = measure_with(0.01), noisy = measure_with(0.35), hopeless = measure_with(50);
  EXPECT_TRUE(quiet.steady && noisy.steady);
  EXPECT_GT(noisy.iterations, 2 * quiet.iterations);
  EXPECT_FALSE(hopeless.steady);
}

TEST(Timing, ACaseThatMetASlowDeviceIsMeasuredAgain) {
  Script script;
  auto speed = [&] { return script.compilations == 1 ? 0.5 : 1; };
  script.duration_us = [&](const Launch&) { return 1000 / speed(); };
  Schedule schedule = script.schedule();
  schedule.peaks = {{Resource::Float32, speed}};
  const auto results = run_benchmarks({script.benchmark(kSmall), script.benchmark(kSmall)}, schedule);
  EXPECT_EQ(results.at(0).compute.median, 1000);
  EXPECT_EQ(script.compilations, 3);
}

TEST(Roofline, EachLaunchIsHeldToItsOwnCeiling) {
  Report report{.ceilings = {{Resource::Memory, 10}, {Resource::Float32, 100}, {Resource::Int8, 400}}};
  auto share = [&](Work work, const char* backend = "") {
    return roofline_share(KernelResult{.backend = backend, .work = work, .time = {20}}, report);
  };
  EXPECT_EQ(share({Role::Compute, 1000, 10, false}), 0.5);
  EXPECT_EQ(share({Role::Compute, 1000, 10, true}), 0.125);
  EXPECT_EQ(share({Role::Compute, 1000, 150, true}), 0.75);
  EXPECT_EQ(share({Role::Transfer, 0, 150}), std::nullopt);
  EXPECT_EQ(share({Role::Compute, 1000, 10}, "another"), std::nullopt);
}

class Baselines : public testing::Test {
 protected:
  Baselines() {
    script.duration_us = [this](const Launch& launch) {
      return duration_by_role(launch) * slowdown(launch) * (1 + 0.1 * random.fraction());
    };
    baseline.report.cases = run_benchmarks(suite, script.schedule());
  }

  Comparison rerun() { return *run_benchmarks(suite, script.schedule(), baseline).at(0).comparison; }

  harness::Random random{1};
  std::function<double(const Launch&)> slowdown = [](const Launch&) { return 1; };
  Script script;
  std::vector<Benchmark> suite = {script.benchmark(kThreeRoles), script.benchmark(kSmall)};
  Baseline baseline{.tolerance = 0.1};
};

TEST_F(Baselines, ASecondRunIsUnchanged) { EXPECT_EQ(rerun().change, Change::Unchanged); }

TEST_F(Baselines, ASlowedKernelIsCaught) {
  slowdown = [](const Launch& launch) { return launch.work.role == Role::Compute ? 1.3 : 1; };
  EXPECT_EQ(rerun().change, Change::Slower);
  EXPECT_TRUE(rerun().detail.starts_with("compute +"));
  slowdown = [](const Launch& launch) { return launch.work.role == Role::Quantize ? 4 : 1; };
  EXPECT_EQ(rerun().change, Change::Slower);
  EXPECT_TRUE(rerun().detail.starts_with("total +"));
  slowdown = [](const Launch&) { return 0.7; };
  EXPECT_EQ(rerun().change, Change::Faster);
}

TEST_F(Baselines, APassingDisturbanceIsNoSlowdown) {
  slowdown = [this, during = script.compilations + 1](const Launch&) {
    return script.compilations == during ? 2 : 1;
  };
  EXPECT_EQ(rerun().change, Change::Unchanged);
}

TEST_F(Baselines, ASlowerDeviceExplainsOnlyItsOwnShare) {
  double peak = 1000;
  Schedule schedule = script.schedule();
  for (const Resource resource : {Resource::Memory, Resource::Int8})
    schedule.peaks.push_back({resource, [&] { return peak; }});
  baseline.report = {.setup = {.device = script.options().backend->device()},
                     .cases = run_benchmarks(suite, schedule)};
  peak = 500;
  slowdown = [](const Launch&) { return 2; };
  EXPECT_EQ(run_benchmarks(suite, schedule, baseline).at(0).comparison->change, Change::Inconclusive);
  slowdown = [](const Launch&) { return 3; };
  EXPECT_EQ(run_benchmarks(suite, schedule, baseline).at(0).comparison->change, Change::Slower);
}

TEST_F(Baselines, OtherWorkOrAnotherSetupIsNotCompared) {
  baseline.report.cases[0].description += " with other sizes";
  EXPECT_EQ(rerun().change, Change::NotCompared);
  EXPECT_EQ(setup_differences({{.threads = 2}}, {{.threads = 4}, Precision::Fast}),
            (std::vector<std::string>{"threads: '2' then, '4' now", "precision: 'exact' then, 'fast' now"}));
}

}  // namespace
}  // namespace nybble::bench
