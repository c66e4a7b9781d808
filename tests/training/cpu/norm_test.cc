// The norm kernels against the textbook formulas in double, on every instruction set.
#include "training/cpu/norm.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "backends/cpu/cpu_check.h"
#include "base/pages.h"
#include "base/text.h"

namespace nybble::cpu {
namespace {

using enum NormActivation;
using enum NormLayout;

struct Inputs {
  NormProblem problem;
  Tensor x, dy, scale, bias, running_mean, running_variance;  // Those that are absent have no data.
  RunningVariance convention = RunningVariance::Unbiased;
};

enum Output { kY, kMean, kInverse, kNewMean, kNewVariance, kDx, kDscale, kDbias, kOutputs };
using Outputs = std::array<Tensor, kOutputs>;

Outputs poisoned_outputs(const NormProblem& p) {
  const auto make = [](DType dtype, int64_t count) {
    Tensor tensor(dtype, {count});
    std::fill_n(tensor.mutable_data<uint8_t>(), tensor.byte_size(), 0xFF);
    return guarded_copy(tensor);
  };
  const int64_t updated = p.kind == NormKind::Batch && !p.frozen ? p.channels : 0;
  return {make(p.dtype, p.elements()),         make(DType::F32, p.statistics()),
          make(DType::F32, p.statistics()),    make(p.parameter_dtype, updated),
          make(p.parameter_dtype, updated),    make(p.dtype, p.elements()),
          make(p.parameter_dtype, p.channels), make(p.parameter_dtype, p.channels)};
}

Outputs expected_of(const Inputs& in) {
  const NormProblem& p = in.problem;
  std::vector<std::vector<int64_t>> members(p.statistics());
  const auto channel = [&](int64_t i) {
    return (p.layout == ChannelsLast ? i : i / p.positions) % p.channels;
  };
  for (int64_t i = 0; i < p.elements(); ++i) {
    const int64_t group = i / (p.channels * p.positions) * p.groups + channel(i) / (p.channels / p.groups);
    members[p.kind == NormKind::Batch ? channel(i) : group].push_back(i);
  }
  Outputs out = poisoned_outputs(p);
  std::vector<double> dscale(p.channels), dbias(p.channels), dnormal(p.elements());
  for (int64_t s = 0; s < p.statistics(); ++s) {
    const double n = members[s].size();
    double mean = 0, variance = 0, first = 0, second = 0;
    for (int64_t i : members[s]) mean += in.x.real(i);
    mean = p.frozen ? in.running_mean.real(s) : mean / n;
    for (int64_t i : members[s]) variance += std::pow(in.x.real(i) - mean, 2);
    variance = p.frozen ? in.running_variance.real(s) : variance / n;
    const double inverse = 1 / std::sqrt(variance + p.epsilon);
    out[kMean].set_real(s, mean);
    out[kInverse].set_real(s, inverse);
    if (out[kNewMean].size() > 0) {
      out[kNewMean].set_real(s, 0.9 * in.running_mean.real(s) + 0.1 * mean);
      out[kNewVariance].set_real(s, 0.9 * in.running_variance.real(s) + 0.1 * variance * n / (n - 1));
    }
    for (int64_t i : members[s]) {
      const int64_t c = channel(i);
      const double scale = in.scale.data() != nullptr ? in.scale.real(c) : 1;
      const double normal = (in.x.real(i) - mean) * inverse;
      const double z = normal * scale + (in.bias.data() != nullptr ? in.bias.real(c) : 0);
      const double gate = p.activation == Silu ? 1 / (1 + std::exp(-z)) : p.activation == None || z > 0;
      const double g = in.dy.real(i) * (gate + (p.activation == Silu ? z * gate * (1 - gate) : 0));
      out[kY].set_real(i, z * gate);
      dscale[c] += g * normal;
      dbias[c] += g;
      dnormal[i] = g * scale;
      first += p.frozen ? 0 : g * scale / n;
      second += p.frozen ? 0 : g * scale * normal / n;
    }
    for (int64_t i : members[s])
      out[kDx].set_real(i, (dnormal[i] - first - (in.x.real(i) - mean) * inverse * second) * inverse);
  }
  for (int64_t c = 0; c < p.channels; ++c) {
    out[kDscale].set_real(c, dscale[c]);
    out[kDbias].set_real(c, dbias[c]);
  }
  return out;
}

// Leaves out the outputs whose bits are set in `skipped`.
Outputs run(const Inputs& in, const InstructionSet& set, int threads, unsigned skipped = 0) {
  Outputs out = poisoned_outputs(in.problem);
  const auto to = [&](Output i) {
    return out[i].size() == 0 || (skipped >> i & 1) != 0 ? nullptr : out[i].mutable_data<float>();
  };
  Tensor workspace = guarded_copy(Tensor(DType::U8, {norm_workspace_bytes(in.problem, threads)}));
  const auto poisoned = [&] {
    return std::memset(workspace.mutable_data<uint8_t>(), 0xFF, workspace.size());
  };
  ThreadPool pool(threads);
  const NormForward forward{in.problem,
                            in.x.data(),
                            in.scale.data(),
                            in.bias.data(),
                            to(kY),
                            to(kMean),
                            to(kInverse),
                            {in.running_mean.data(), in.running_variance.data(), to(kNewMean),
                             to(kNewVariance), 0.1F, in.convention},
                            poisoned()};
  validate(forward);
  norm_forward(forward, set, threads_of(pool));
  const NormBackward backward{in.problem,     in.x.data(), in.dy.data(), in.scale.data(),
                              in.bias.data(), to(kMean),   to(kInverse), to(kDx),
                              to(kDscale),    to(kDbias),  poisoned()};
  validate(backward);
  norm_backward(backward, set, threads_of(pool));
  return out;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.size() == 0 || std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

class NormTest : public CpuTest {
 protected:
  Inputs inputs_for(const NormProblem& p, double low = -1, double high = 3) {
    const auto make = [&](DType dtype, int64_t count, double from, double to) {
      return guarded_copy(random_tensor(random_, dtype, {count}, from, to));
    };
    const auto parameter = [&](double from, double to) {
      return make(p.parameter_dtype, p.channels, from, to);
    };
    return {p,
            make(p.dtype, p.elements(), low, high),
            make(p.dtype, p.elements(), -1, 2),
            parameter(-2, 2),
            parameter(-1, 1),
            parameter(0, 2),
            parameter(0.5, 2)};
  }

  static void expect_right(const Inputs& in, double float_tolerance = 1e-5, int outputs = kOutputs) {
    const NormProblem& p = in.problem;
    const Outputs expected = expected_of(in);
    for (const InstructionSet& set : instruction_sets()) {
      const Outputs alone = run(in, set, 1);
      const bool is_best = &set == &instruction_sets().back();
      const Outputs together = is_best ? run(in, set, 3) : alone;
      for (int i = 0; i < outputs; ++i) {
        SCOPED_TRACE(text("{}, output {}: {} {}x{}x{}, {} groups, kind {}, layout {}", set.name, i,
                          name_of(p.dtype), p.batch, p.channels, p.positions, p.groups,
                          static_cast<int>(p.kind), static_cast<int>(p.layout)));
        const DType dtype = expected[i].dtype();
        ASSERT_TRUE(is_close(alone[i], expected[i],
                             {dtype == DType::F32   ? float_tolerance
                              : dtype == DType::F16 ? 1e-3
                                                    : 8e-3}));
        ASSERT_TRUE(same_bits(alone[i], together[i]));
      }
    }
  }
};

TEST_F(NormTest, MatchesTheFormulas) {
  for (int i = 0; i < 200 && !HasFailure(); ++i) {
    NormProblem p{.kind = one_of({NormKind::Group, NormKind::Batch}),
                  .layout = one_of({ChannelsFirst, ChannelsLast}),
                  .dtype = one_of({DType::F32, DType::F16, DType::BF16}),
                  .batch = between(3, 6),
                  .positions = sometimes(4) ? 1 : between(2, 70),
                  .groups = between(1, 6),
                  .activation = one_of({None, Relu, Silu})};
    p.parameter_dtype = sometimes() ? DType::F32 : p.dtype;
    p.channels = p.groups * between(p.positions == 1 ? 4 : 1, 9);
    p.frozen = p.kind == NormKind::Batch && sometimes(3);
    Inputs in = inputs_for(p);
    if (sometimes(4)) in.scale = {};
    if (sometimes(4)) in.bias = {};
    expect_right(in);
  }
}

TEST_F(NormTest, CutsLargeProblemsEveryWay) {
  // Batch, channels, positions and groups: several parts, slabs, and samples to a task, with tails.
  for (auto [batch, channels, positions, groups] : {std::array{1, 6, 23'011, 2},
                                                    {2, 35, 1'901, 5},
                                                    {3, 2'250, 7, 45},
                                                    {1'003, 12, 5, 3},
                                                    {67, 1'100, 1, 1}}) {
    for (NormKind kind : {NormKind::Group, NormKind::Batch}) {
      for (NormLayout layout : {ChannelsFirst, ChannelsLast}) {
        const DType dtype = one_of({DType::F32, DType::F32, DType::BF16});
        expect_right(inputs_for(
            {kind, layout, dtype, dtype, batch, channels, positions, groups, 1e-5F, one_of({None, Silu})}));
      }
    }
  }
}

TEST_F(NormTest, ComputesOnlyWhatIsAskedFor) {
  for (bool frozen : {false, true}) {
    const Inputs in = inputs_for({.kind = NormKind::Batch,
                                  .batch = 3,
                                  .channels = 5,
                                  .positions = 19,
                                  .activation = Silu,
                                  .frozen = frozen});
    const Outputs all = run(in, instruction_sets().back(), 1);
    const Outputs none = poisoned_outputs(in.problem);
    for (unsigned skipped :
         {1U << kY, 1U << kNewMean, 1U << kDx, 1U << kDscale, 1U << kDscale | 1U << kDbias}) {
      const Outputs some = run(in, instruction_sets().back(), 1, skipped);
      for (int i = 0; i < kOutputs; ++i)
        EXPECT_TRUE(same_bits(some[i], (skipped >> i & 1) != 0 ? none[i] : all[i])) << i;
    }
  }
}

TEST_F(NormTest, KeepsASmallVarianceBesideALargeMean) {
  for (NormLayout layout : {ChannelsFirst, ChannelsLast}) {
    Inputs in = inputs_for({.layout = layout, .batch = 1, .channels = 8, .positions = 8192, .groups = 2},
                           99.98, 100.02);
    expect_right(in, 1e-5, kNewMean);
    in.x.set_real(0, 1e4);  // The first value is what sums are taken about.
    expect_right(in, 1e-5, kNewMean);
  }
}

TEST_F(NormTest, GivesAConstantGroupExactlyItsBias) {
  for (NormLayout layout : {ChannelsFirst, ChannelsLast}) {
    const Inputs in = inputs_for({.layout = layout, .batch = 1, .channels = 6, .positions = 77, .groups = 2},
                                 1234.567, 1234.567);
    for (const InstructionSet& set : instruction_sets()) {
      const Tensor y = run(in, set, 1)[kY];
      for (int64_t i = 0; i < y.size(); ++i)
        ASSERT_EQ(y.real(i), in.bias.real(layout == ChannelsLast ? i % 6 : i / 77));
    }
  }
}

TEST_F(NormTest, FollowsEitherVarianceConvention) {
  Inputs in = inputs_for({.kind = NormKind::Batch, .batch = 2, .channels = 1, .positions = 6});
  for (int i = 0; i < 12; ++i) in.x.set_real(i, i);
  in.running_variance.set_real(0, 1);
  EXPECT_NEAR(run(in, instruction_sets().back(), 1)[kNewVariance].real(0), 2.2, 1e-6);
  in.convention = RunningVariance::Biased;
  EXPECT_NEAR(run(in, instruction_sets().back(), 1)[kNewVariance].real(0), 2.091667, 1e-6);
}

TEST_F(NormTest, WritesZerosForNoElements) {
  const Inputs in = inputs_for({.kind = NormKind::Batch, .batch = 0, .channels = 3});
  const Outputs out = run(in, instruction_sets().back(), 2);
  for (Output i : {kMean, kInverse, kDscale, kDbias})
    EXPECT_TRUE(same_bits(out[i], random_tensor(random_, DType::F32, {3}, 0, 0)));
  EXPECT_TRUE(same_bits(out[kNewVariance], in.running_variance));
}

// Repeating a sample's positions changes neither its statistics nor y nor dx, so a small problem is the
// oracle for a huge one. These outputs are large enough to be streamed past the cache.
void expect_like_its_pattern(const Inputs& small, int64_t repeats, const InstructionSet& set,
                             int64_t misalignment) {
  NormProblem p = small.problem;
  const int64_t size = size_of(p.dtype);
  const int64_t run_bytes = p.positions * (p.layout == ChannelsLast ? p.channels : 1) * size;
  const int64_t runs = small.x.byte_size() / run_bytes;
  p.positions *= repeats;
  const auto x = allocate_pages(p.elements() * size);
  const auto memory = allocate_pages(p.elements() * size + misalignment);
  std::byte* output = memory.get() + misalignment;
  for (int64_t i = 0; i < runs * repeats; ++i)
    std::memcpy(x.get() + i * run_bytes, small.x.data() + i / repeats * run_bytes, run_bytes);
  Inputs pattern = small;
  pattern.dy = small.x;  // Which spares a third array.
  const Outputs expected = expected_of(pattern);
  const auto expect_output = [&](const Tensor& wanted, double tolerance) {
    Tensor first(p.dtype, wanted.shape());
    for (int64_t i = 0; i < runs * repeats; ++i) {
      std::byte* kept = first.mutable_data<std::byte>() + i / repeats * run_bytes;
      if (i % repeats == 0) std::memcpy(kept, output + i * run_bytes, run_bytes);
      ASSERT_EQ(std::memcmp(kept, output + i * run_bytes, run_bytes), 0) << set.name << ", repeat " << i;
    }
    EXPECT_TRUE(is_close(first, wanted, {tolerance})) << set.name;
  };
  ThreadPool pool(2);
  std::vector<std::byte> workspace(norm_workspace_bytes(p, 2));
  std::vector<float> mean(p.statistics()), inverse(p.statistics());
  norm_forward({p,
                x.get(),
                small.scale.data(),
                small.bias.data(),
                output,
                mean.data(),
                inverse.data(),
                {},
                workspace.data()},
               set, threads_of(pool));
  expect_output(expected[kY], p.dtype == DType::F32 ? 1e-6 : 8e-3);
  norm_backward({p, x.get(), x.get(), small.scale.data(), small.bias.data(), mean.data(), inverse.data(),
                 output, nullptr, nullptr, workspace.data()},
                set, threads_of(pool));
  expect_output(expected[kDx], p.dtype == DType::F32 ? 1e-5 : 8e-3);
}

TEST_F(NormTest, LosesNothingOverMillionsOfValuesAGroup) {
  for (const InstructionSet& set : instruction_sets()) {
    for (auto [layout, dtype] :
         {std::pair{ChannelsFirst, DType::F32}, {ChannelsLast, DType::F32}, {ChannelsFirst, DType::BF16}}) {
      const Inputs in = inputs_for({.layout = layout,
                                    .dtype = dtype,
                                    .batch = 1,
                                    .channels = 16,
                                    .positions = 257,
                                    .activation = Silu});
      expect_like_its_pattern(in, 8193 / size_of(dtype), set, layout == ChannelsFirst ? 4 : 0);
    }
  }
}

TEST_F(NormTest, IsRightPastTwoBillionElements) {
  if (std::getenv("NYBBLE_HUGE_TESTS") == nullptr) GTEST_SKIP() << "needs 9 GB: set NYBBLE_HUGE_TESTS=1";
  for (auto [kind, layout] : {std::pair{NormKind::Group, ChannelsFirst}, {NormKind::Batch, ChannelsLast}}) {
    const Inputs in = inputs_for({kind, layout, DType::BF16, DType::F32, 1, 32, 1025, 1, 1e-5F, Silu});
    expect_like_its_pattern(in, 1 << 16, instruction_sets().back(), 0);
  }
}

}  // namespace
}  // namespace nybble::cpu
