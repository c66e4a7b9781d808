// GroupNorm and BatchNorm.
#include <cmath>

#include "backends/norm_problem.h"
#include "backends/reference/kernels.h"

namespace nybble::reference {
namespace {

struct Statistics {
  std::vector<double> mean, variance;
};

int64_t channel_of(const NormProblem& p, int64_t i) {
  return (p.layout == NormLayout::ChannelsLast ? i : i / p.positions) % p.channels;
}

int64_t statistic_of(const NormProblem& p, int64_t i) {
  if (p.kind == NormKind::Batch) return channel_of(p, i);
  return i / (p.channels * p.positions) * p.groups + channel_of(p, i) / (p.channels / p.groups);
}

Statistics statistics_of(const NormProblem& p, const std::vector<double>& x) {
  Statistics result{std::vector<double>(p.statistics()), std::vector<double>(p.statistics())};
  for (int64_t i = 0; i < p.elements(); ++i) result.mean[statistic_of(p, i)] += x[i];
  for (double& sum : result.mean) sum /= p.elements_per_statistic();
  for (int64_t i = 0; i < p.elements(); ++i) {
    const double centred = x[i] - result.mean[statistic_of(p, i)];
    result.variance[statistic_of(p, i)] += centred * centred / p.elements_per_statistic();
  }
  return result;
}

void normalize(const Op& op, Operands operands, Tensor& output) {
  const NormProblem p = norm_problem(op, operands[0].dtype, operands[0].shape);
  const std::vector<double> x = operands[0].reals();
  const std::vector<double> scale = operands[1].reals();
  const std::vector<double> bias = operands[2].reals();
  const auto [mean, variance] =
      p.frozen ? Statistics{operands[3].reals(), operands[4].reals()} : statistics_of(p, x);
  for (int64_t i = 0; i < p.elements(); ++i) {
    double y = (x[i] - mean[statistic_of(p, i)]) / std::sqrt(variance[statistic_of(p, i)] + p.epsilon);
    y = y * (scale.empty() ? 1 : scale[channel_of(p, i)]) + (bias.empty() ? 0 : bias[channel_of(p, i)]);
    if (p.activation == NormActivation::Relu) y = apply_real(Opcode::Max, y, 0);
    output.set_real(i, p.activation == NormActivation::Silu ? apply_real(Opcode::Silu, y) : y);
  }
}

}  // namespace

void compute(const GroupNorm& op, Operands operands, Tensor& output) { normalize(op, operands, output); }

void compute(const BatchNorm& op, Operands operands, Tensor& output) {
  if (normalizes(op)) return normalize(op, operands, output);
  const bool is_mean = op.mode == BatchNormMode::NewMean;
  const NormProblem p = norm_problem(op, operands[0].dtype, operands[0].shape);
  const std::vector<double> running = operands[is_mean ? 3 : 4].reals();
  const auto [mean, variance] =
      p.elements() > 0 ? statistics_of(p, operands[0].reals()) : Statistics{running, running};
  for (int64_t c = 0; c < p.channels; ++c)
    output.set_real(c, running[c] * op.momentum + (is_mean ? mean : variance)[c] * (1 - op.momentum));
}

}  // namespace nybble::reference
