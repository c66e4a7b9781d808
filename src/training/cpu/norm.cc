#include "training/cpu/norm.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "training/cpu/norm_job.h"

namespace nybble::cpu {
namespace {

class Forward final : public NormJob {
 public:
  Forward(const NormForward& forward, const InstructionSet& set)
      : NormJob(forward.problem, set, forward.workspace), forward_(forward) {
    whole_.x = static_cast<const std::byte*>(forward.x);
    whole_.output = static_cast<std::byte*>(forward.y);
    if (!problem_.frozen) sum_ = loops_.moments;
    if (forward.y != nullptr) output_ = loops_.normalize;
  }

 private:
  // Sums are taken about each group's first value, so a large mean costs no precision and a constant
  // group has no variance at all.
  void prepare(const NormSlab& slab) const override {
    if (problem_.frozen) return;
    const std::byte* x = whole_.x + offset_of(slab.sample, slab.first_channel);
    float* centre = slab.coefficients.centre;
    const ElementKernel widen =
        problem_.dtype == DType::F32 ? nullptr : set_.conversion(problem_.dtype, DType::F32);
    for (int64_t c = 0; c < slab.channels; c += blocking_.group) {
      const std::byte* first = x + c * blocking_.length * element_size_;
      widen == nullptr ? void(std::memcpy(centre + c, first, sizeof(float)))
                       : widen(first, nullptr, nullptr, centre + c, 1);
      for (int64_t i = 1; i < blocking_.group; ++i) centre[c + i] = centre[c];
    }
  }

  void settle(const NormSlab& slab) const override {
    const NormCoefficients& k = slab.coefficients;
    const int64_t group = blocking_.group;
    const int64_t count = slab.channels / group;
    // The sums' own arrays become each statistic's mean and variance.
    double* means = slab.sums.first;
    double* variances = slab.sums.second;
    problem_.frozen ? take_running_statistics(slab) : take_batch_statistics(slab);
    update_running_statistics(slab);

    float* inverses = k.slope;
    for (int64_t i = 0; i < count; ++i) inverses[i] = 1 / std::sqrt(variances[i] + problem_.epsilon);
    if (forward_.mean != nullptr) std::copy_n(means, count, forward_.mean + slab.first_statistic);
    if (forward_.inverse_deviation != nullptr)
      std::copy_n(inverses, count, forward_.inverse_deviation + slab.first_statistic);

    read(forward_.scale, slab, 1, k.factor);
    read(forward_.bias, slab, 0, k.shift);
    for_each_channel(slab, [&](int64_t i, int64_t c) {
      k.centre[c] = means[i];
      k.factor[c] *= inverses[i];
      const float remainder = means[i] - k.centre[c];  // What a float cannot hold of the mean.
      k.shift[c] -= remainder == 0 ? 0 : remainder * k.factor[c];
    });
  }

  void take_running_statistics(const NormSlab& slab) const {
    float* values = slab.coefficients.slope;
    read(forward_.running.mean, slab, 0, values);
    std::copy_n(values, slab.channels, slab.sums.first);
    read(forward_.running.variance, slab, 1, values);
    std::copy_n(values, slab.channels, slab.sums.second);
  }

  void take_batch_statistics(const NormSlab& slab) const {
    const int64_t group = blocking_.group;
    const double share = 1.0 / problem_.elements_per_statistic();
    add_up_groups(slab);
    for (int64_t i = 0; i < slab.channels / group; ++i) {
      const double mean = slab.sums.first[i] * share;
      const double variance = slab.sums.second[i] * share - mean * mean;
      slab.sums.first[i] = mean + slab.coefficients.centre[i * group];
      slab.sums.second[i] = variance < 0 ? 0 : variance;
    }
  }

  void update_running_statistics(const NormSlab& slab) const {
    const RunningStatistics& running = forward_.running;
    const auto update = [&](const void* old, const double* batch, double correction, void* updated) {
      if (updated == nullptr) return;
      float* values = slab.coefficients.slope;
      read(old, slab, 0, values);
      const double weight = running.batch_weight;
      for (int64_t c = 0; c < slab.channels; ++c)
        values[c] = (1 - weight) * values[c] + weight * correction * batch[c];
      write(values, slab.first_channel, slab.channels, updated);
    };
    const double count = problem_.elements_per_statistic();
    update(running.mean, slab.sums.first, 1, running.new_mean);
    update(running.variance, slab.sums.second,
           running.convention == RunningVariance::Unbiased ? count / (count - 1) : 1, running.new_variance);
  }

  const NormForward& forward_;
};

class Backward final : public NormJob {
 public:
  Backward(const NormBackward& backward, const InstructionSet& set)
      : NormJob(backward.problem, set, backward.workspace),
        backward_(backward),
        wants_parameters_(backward.dscale != nullptr || backward.dbias != nullptr) {
    whole_.x = static_cast<const std::byte*>(backward.x);
    whole_.dy = static_cast<const std::byte*>(backward.dy);
    whole_.output = static_cast<std::byte*>(backward.dx);
    if (wants_parameters_ || !problem_.frozen) sum_ = loops_.gradient_sums;
    if (backward.dx != nullptr) output_ = loops_.input_gradient;
  }

  // Adds up the tasks' totals, if there is more than one for each channel.
  void finish() const {
    if (!wants_parameters_ || blocking_.samples == 1) return;
    for (auto [sums, gradient] :
         {std::pair{&NormSums::first, backward_.dbias}, {&NormSums::second, backward_.dscale}}) {
      double* total = totals_of(0).*sums;
      for (int64_t set = 1; set < blocking_.sample_sets; ++set) {
        const double* more = totals_of(set).*sums;
        for (int64_t c = 0; c < blocking_.channels; ++c) total[c] += more[c];
      }
      write_sums(total, 0, blocking_.channels, gradient);
    }
  }

 private:
  void prepare(const NormSlab& slab) const override {
    const NormCoefficients& k = slab.coefficients;
    read(backward_.scale, slab, 1, k.factor);
    read(problem_.activation == NormActivation::None ? nullptr : backward_.bias, slab, 0, k.shift);
    for_each_channel(slab, [&](int64_t i, int64_t c) {
      k.centre[c] = backward_.mean[slab.first_statistic + i];
      k.factor[c] *= backward_.inverse_deviation[slab.first_statistic + i];
    });
  }

  void settle(const NormSlab& slab) const override {
    if (sum_ == nullptr) return;
    const NormCoefficients& k = slab.coefficients;
    const float* inverses = backward_.inverse_deviation + slab.first_statistic;
    double* plain = slab.sums.first;
    double* weighted = slab.sums.second;
    for_each_channel(slab, [&](int64_t i, int64_t c) { weighted[c] *= inverses[i]; });
    if (wants_parameters_) keep_parameter_gradients(slab);
    if (problem_.frozen || output_ == nullptr) return;

    for (int64_t c = 0; c < slab.channels; ++c) {
      plain[c] *= k.factor[c];
      weighted[c] *= k.factor[c];
    }
    add_up_groups(slab);
    const double share = -1.0 / problem_.elements_per_statistic();
    for_each_channel(slab, [&](int64_t i, int64_t c) {
      k.offset[c] = plain[i] * share;
      k.slope[c] = weighted[i] * share * inverses[i];
    });
  }

  void keep_parameter_gradients(const NormSlab& slab) const {
    const NormSums totals = totals_of(slab.sample / blocking_.task_samples);
    const bool is_first = slab.sample % blocking_.task_samples == 0;
    for (auto [sums, gradient] :
         {std::pair{&NormSums::first, backward_.dbias}, {&NormSums::second, backward_.dscale}}) {
      const double* own = slab.sums.*sums;
      if (blocking_.samples == 1) {
        write_sums(own, slab.first_channel, slab.channels, gradient);
        continue;
      }
      double* total = totals.*sums + slab.first_channel;
      for (int64_t c = 0; c < slab.channels; ++c) total[c] = is_first ? own[c] : total[c] + own[c];
    }
  }

  void write_sums(const double* sums, int64_t first, int64_t count, void* gradient) const {
    std::array<float, 256> values;
    for (int64_t done = 0; gradient != nullptr && done < count; done += std::ssize(values)) {
      const int64_t some = std::min<int64_t>(std::ssize(values), count - done);
      std::copy_n(sums + done, some, values.begin());
      write(values.data(), first + done, some, gradient);
    }
  }

  const NormBackward& backward_;
  const bool wants_parameters_;
};

void copy_if_wanted(const void* from, void* to, int64_t bytes) {
  if (to != nullptr && bytes > 0) std::memmove(to, from, bytes);
}

void clear_if_wanted(void* array, int64_t bytes) {
  if (array != nullptr) std::memset(array, 0, bytes);
}

}  // namespace

NormThreads threads_of(ThreadPool& pool) {
  const auto run = [](void* context, int count, NormThreads::Body body, void* argument) {
    static_cast<ThreadPool*>(context)->for_each(count, [&](int64_t thread) { body(argument, thread); });
  };
  return {pool.size(), run, &pool};
}

int64_t norm_workspace_bytes(const NormProblem& problem, int threads) {
  return problem.elements() == 0 ? 0 : NormJob::workspace_bytes(NormBlocking(problem), threads);
}

void norm_forward(const NormForward& forward, const InstructionSet& set, const NormThreads& threads) {
  const NormProblem& problem = forward.problem;
  if (problem.elements() > 0) return Forward(forward, set).run(threads);
  for (float* saved : {forward.mean, forward.inverse_deviation})
    clear_if_wanted(saved, problem.statistics() * sizeof(float));
  const int64_t bytes = problem.channels * size_of(problem.parameter_dtype);
  copy_if_wanted(forward.running.mean, forward.running.new_mean, bytes);
  copy_if_wanted(forward.running.variance, forward.running.new_variance, bytes);
}

void norm_backward(const NormBackward& backward, const InstructionSet& set, const NormThreads& threads) {
  const NormProblem& problem = backward.problem;
  if (problem.elements() == 0) {
    for (void* gradient : {backward.dscale, backward.dbias})
      clear_if_wanted(gradient, problem.channels * size_of(problem.parameter_dtype));
    return;
  }
  Backward job(backward, set);
  job.run(threads);
  job.finish();
}

}  // namespace nybble::cpu
