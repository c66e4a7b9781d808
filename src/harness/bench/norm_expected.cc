#include "harness/bench/norm_expected.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "harness/tolerance.h"

namespace nybble::bench {
namespace {

// The terms' sizes are known here, so that each value has its own bound.
const double kRoundoff = harness::unit_roundoff(DType::F32);
const double kArithmetic = harness::arithmetic_error(kRoundoff, 256);  // Kernels add longer sums in parts.
const double kSumming =
    harness::arithmetic_error(kRoundoff, 0);  // Of a whole sum, whose errors partly cancel.
const double kMeanError = 8 * kRoundoff;

// The elements that share a mean.
struct Set {
  const NormProblem& problem;
  int64_t number, first_sample, samples, first_channel, channels;

  template <class Visit>
  void for_each(Visit visit) const {
    const bool last = problem.layout == NormLayout::ChannelsLast;
    for (int64_t n = first_sample; n < first_sample + samples; ++n) {
      for (int64_t c = first_channel; c < first_channel + channels; ++c) {
        for (int64_t p = 0; p < problem.positions; ++p)
          visit(last ? (n * problem.positions + p) * problem.channels + c
                     : (n * problem.channels + c) * problem.positions + p,
                c);
      }
    }
  }
};

std::vector<Set> sets_of(const NormProblem& problem, int64_t group) {
  if (problem.kind == NormKind::Batch) return {{problem, group, 0, problem.batch, group, 1}};
  const int64_t channels = problem.channels / problem.groups;
  std::vector<Set> sets;
  for (int64_t n = 0; n < problem.batch; ++n)
    sets.push_back({problem, n * problem.groups + group, n, 1, group * channels, channels});
  return sets;
}

double parameter(const NormProblem& problem, const void* array, int64_t channel, double absent) {
  return array == nullptr ? absent : load_real(problem.parameter_dtype, array, channel);
}

double activate(NormActivation activation, double z) {
  if (activation == NormActivation::Silu) return z / (1 + std::exp(-z));
  return activation == NormActivation::Relu && z < 0 ? 0 : z;
}

double slope_of(NormActivation activation, double z) {
  if (activation != NormActivation::Silu) return activation == NormActivation::Relu && z <= 0 ? 0 : 1;
  const double sigmoid = 1 / (1 + std::exp(-z));
  return sigmoid + z * sigmoid * (1 - sigmoid);
}

struct Bounded {
  double value = 0;
  double slack = 0;

  void add(const Bounded& term, double factor) {
    value += term.value * factor;
    slack += term.slack * std::abs(factor);
  }
};

}  // namespace

void NormJudge::expect(const char* name, DType dtype, const void* array, int64_t index, double expected,
                       double slack) {
  if (array == nullptr) return;
  const double actual = load_real(dtype, array, index);
  difference_.add(actual, expected);
  if (std::abs(actual - expected) <= harness::stored_error(dtype, expected, slack)) return;
  if (std::isnan(actual) && std::isnan(expected)) return;
  if (problem_.empty()) problem_ = text("{}[{}] is {}, but should be {}", name, index, actual, expected);
}

void NormJudge::add(const NormForward& forward, int64_t group) {
  const NormProblem& problem = forward.problem;
  const RunningStatistics& running = forward.running;
  const auto size = static_cast<double>(problem.elements_per_statistic());
  auto x = [&](int64_t i) { return load_real(problem.dtype, forward.x, i); };
  for (const Set& set : sets_of(problem, group)) {
    double mean = 0, variance = 0;
    if (problem.frozen) {
      mean = parameter(problem, running.mean, group, 0);
      variance = parameter(problem, running.variance, group, 0);
    } else {
      set.for_each([&](int64_t i, int64_t) { mean += x(i) / size; });
      set.for_each([&](int64_t i, int64_t) { variance += (x(i) - mean) * (x(i) - mean) / size; });
    }
    const double inverse = 1 / std::sqrt(variance + problem.epsilon);
    const double error = kArithmetic + kMeanError * std::abs(mean) * inverse;  // In deviations.
    expect("mean", DType::F32, forward.mean, set.number, mean, error / inverse);
    expect("inverse_deviation", DType::F32, forward.inverse_deviation, set.number, inverse, error * inverse);

    auto expect_running = [&](const char* name, const void* old, const void* updated, double own,
                              double slack) {
      const double kept = (1.0 - running.batch_weight) * parameter(problem, old, group, 0);
      expect(name, problem.parameter_dtype, updated, group, kept + running.batch_weight * own,
             kArithmetic * std::abs(kept) + running.batch_weight * slack);
    };
    const double correction = running.convention == RunningVariance::Biased ? 1 : size / (size - 1);
    expect_running("running mean", running.mean, running.new_mean, mean, error / inverse);
    expect_running("running variance", running.variance, running.new_variance, variance * correction,
                   2 * error * correction / (inverse * inverse));

    set.for_each([&](int64_t i, int64_t c) {
      const double normal = (x(i) - mean) * inverse;
      const double scale = parameter(problem, forward.scale, c, 1);
      const double bias = parameter(problem, forward.bias, c, 0);
      expect("y", problem.dtype, forward.y, i, activate(problem.activation, normal * scale + bias),
             error * (1 + std::abs(normal)) * std::abs(scale) + kArithmetic * std::abs(bias));
    });
  }
}

void NormJudge::add(const NormBackward& backward, int64_t group) {
  const NormProblem& problem = backward.problem;
  const int64_t channels = problem.channels / group_count(problem);
  const auto size = static_cast<double>(problem.elements_per_statistic());
  std::vector<Bounded> dscale(channels), dbias(channels);
  for (const Set& set : sets_of(problem, group)) {
    const double inverse = backward.inverse_deviation[set.number];
    // Calls `visit(index, channel, normalised x, scale, the gradient before the activation)`.
    auto for_each_gradient = [&](auto visit) {
      set.for_each([&](int64_t i, int64_t c) {
        const double normal = (load_real(problem.dtype, backward.x, i) - backward.mean[set.number]) * inverse;
        const double scale = parameter(problem, backward.scale, c, 1);
        const double bias = parameter(problem, backward.bias, c, 0);
        const double z = normal * scale + bias;
        const double dy = load_real(problem.dtype, backward.dy, i);
        const bool at_kink =
            problem.activation == NormActivation::Relu && std::abs(z) < 1e-6 * std::abs(bias);
        visit(i, c, normal, scale,
              Bounded{dy * slope_of(problem.activation, z), std::abs(dy) * (at_kink ? 1 : kSumming)});
      });
    };
    Bounded through_mean, through_variance;
    for_each_gradient([&](int64_t, int64_t c, double normal, double scale, Bounded gradient) {
      dbias[c - set.first_channel].add(gradient, 1);
      dscale[c - set.first_channel].add(gradient, normal);
      if (problem.frozen) return;
      through_mean.add(gradient, scale / size);
      through_variance.add(gradient, scale * normal / size);
    });
    for_each_gradient([&](int64_t i, int64_t, double normal, double scale, Bounded gradient) {
      Bounded dx;
      dx.add(gradient, scale * inverse);
      dx.add(through_mean, -inverse);
      dx.add(through_variance, -normal * inverse);
      expect("dx", problem.dtype, backward.dx, i, dx.value, dx.slack * (kArithmetic / kSumming));
    });
  }
  for (int64_t c = 0; c < channels; ++c) {
    const int64_t index = group * channels + c;
    expect("dscale", problem.parameter_dtype, backward.dscale, index, dscale[c].value, dscale[c].slack);
    expect("dbias", problem.parameter_dtype, backward.dbias, index, dbias[c].value, dbias[c].slack);
  }
}

}  // namespace nybble::bench
