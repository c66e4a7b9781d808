#include "harness/bench/measure.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace nybble::bench {
namespace {

// Warming up goes on until two windows in a row agree.
constexpr double kWindowUs = 25e3;
constexpr double kSettledChange = 0.03;
constexpr double kLongestWarmupUs = 1e6;
constexpr double kGpuRampUs = 250e3;  // An idle GPU takes about this long to raise its clocks.

constexpr double kShortestTimingUs = 200e3;  // A briefer look could fall wholly within one disturbance.
constexpr double kSteadyUncertainty = 0.01;
constexpr size_t kMostIterations = 20'000;

constexpr double kPeakUs = 50e3;  // For each peak kernel.

using Launches = std::vector<ProfiledLaunch>;

double total_us(const Launches& launches, std::optional<Role> only = std::nullopt) {
  double sum = 0;
  for (const ProfiledLaunch& entry : launches)
    sum += !only || entry.launch.work.role == only ? entry.time.duration_us : 0;
  return sum;
}

// Returns the number of runs.
int64_t warm_up(Workload& workload, const Schedule& schedule) {
  const int64_t least = schedule.warmup.value_or(kLeastWarmup);
  const bool must_settle = !schedule.warmup || (schedule.on_gpu && least >= kLeastWarmup);
  const double start = schedule.clock_us();
  double window_start = start;
  std::vector<double> window;
  double previous_median = 0;
  bool settled = !must_settle;
  int64_t runs = 0;
  for (; runs < least || !settled; ++runs) {
    Launches launches;
    workload.run(&launches);
    window.push_back(total_us(launches));
    const double now = schedule.clock_us();
    if (settled || now - window_start < kWindowUs) continue;
    const double median = summarize(std::exchange(window, {})).median;
    const bool agree = std::abs(median - previous_median) <= kSettledChange * median;
    settled = (agree && (!schedule.on_gpu || now - start >= kGpuRampUs)) || now - start >= kLongestWarmupUs;
    previous_median = median;
    window_start = now;
  }
  return runs;
}

class Samples {
 public:
  // Timing each launch has a cost, so the wall time comes from a run of its own.
  void take(Workload& workload, const Schedule& schedule) {
    const double start = schedule.clock_us();
    workload.run(nullptr);
    wall_.push_back(schedule.clock_us() - start);

    Launches launches;
    workload.run(&launches);
    compute_.push_back(total_us(launches, Role::Compute));
    total_.push_back(total_us(launches));
    if (!times_.empty() && launches.size() != launches_.size())
      fail(ErrorKind::Internal, "a run made {} launches, and the next {}", launches_.size(), launches.size());
    times_.emplace_back();
    for (const ProfiledLaunch& entry : launches) times_.back().push_back(entry.time);
    launches_ = std::move(launches);
  }

  size_t count() const { return wall_.size(); }
  bool steady() const {
    return count() >= kLeastIterations && median_uncertainty(compute_) <= kSteadyUncertainty &&
           median_uncertainty(wall_) <= kSteadyUncertainty;
  }

  void summarize_into(CaseResult& result) const {
    result.iterations = static_cast<int64_t>(count());
    result.steady = steady();
    result.compute = summarize(compute_);
    result.total = summarize(total_);
    result.wall = summarize(wall_);
    auto distance = [&](double total) { return std::abs(total - result.total.median); };
    const size_t typical = std::ranges::min_element(total_, {}, distance) - total_.begin();
    result.typical_run = launches_;
    for (size_t i = 0; i < launches_.size(); ++i) {
      std::vector<double> durations;
      for (const std::vector<LaunchTime>& run : times_) durations.push_back(run[i].duration_us);
      const auto& [launch, backend, time, nodes] = launches_[i];
      result.kernels.push_back({launch.name, backend, nodes, launch.work, summarize(std::move(durations))});
      result.typical_run[i].time = times_[typical][i];
    }
  }

 private:
  std::vector<double> compute_, total_, wall_;
  std::vector<std::vector<LaunchTime>> times_;
  Launches launches_;
};

Samples take_samples(Workload& workload, const Schedule& schedule) {
  Samples samples;
  const double start = schedule.clock_us();
  while (std::cmp_less(samples.count(), schedule.iterations.value_or(kLeastIterations)))
    samples.take(workload, schedule);
  // The statistics sort every sample, which between each two runs would disturb the caches.
  for (size_t next_look = 0; !schedule.iterations; samples.take(workload, schedule)) {
    const double elapsed = schedule.clock_us() - start;
    if (elapsed >= schedule.time_limit_us || samples.count() >= kMostIterations) break;
    if (elapsed < kShortestTimingUs || samples.count() < next_look) continue;
    if (samples.steady()) break;
    next_look = samples.count() * 5 / 4;
  }
  return samples;
}

Ceilings run_peaks(const Schedule& schedule, double least_us) {
  Ceilings ceilings;
  for (const PeakKernel& kernel : schedule.peaks) {
    double& best = ceilings[kernel.resource];
    best = std::max(best, kernel.run());  // The first run may also compile it.
    const double end = schedule.clock_us() + least_us;
    do {
      best = std::max(best, kernel.run());
    } while (schedule.clock_us() < end);
  }
  return ceilings;
}

}  // namespace

CaseResult measure(Workload& workload, const Schedule& schedule) {
  CaseResult result{.description = workload.description(), .rotation = workload.rotation()};
  result.verdict = workload.verify(nullptr);
  if (!result.verified()) return result;
  const int64_t warmup = warm_up(workload, schedule);
  const Samples samples = take_samples(workload, schedule);
  Ceilings ceilings = run_peaks(schedule, 0);
  // Again, for faults that need repeated runs, or that only the path with timers has.
  Launches ignored;
  result.verdict = workload.verify(&ignored);
  if (!result.verified()) return result;
  result.warmup = warmup;
  result.ceilings = std::move(ceilings);
  samples.summarize_into(result);
  return result;
}

Ceilings measure_ceilings(const Schedule& schedule) { return run_peaks(schedule, kPeakUs); }

}  // namespace nybble::bench
