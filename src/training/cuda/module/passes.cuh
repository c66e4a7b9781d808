// The arithmetic of the two directions. Both add something up over each set, conclude a summary from the
// total, and then compute every output from that; so the kernels that move the data serve both.
//
// Arrays of kChannels have an entry for each element of a pack, or one for them all.
#pragma once

#include "training/cuda/module/formats.cuh"
#include "training/norm.h"

namespace nybble::cuda {

// The activation's argument is (x - mean) * gain + bias: a constant set then gives exactly the bias.
struct Channel {
  float mean, gain, bias;
  // Backward, once complete: dx = gain * gradient - first - (x - mean) * second. Until then, what concluding
  // the set takes from memory: the running statistics, or backward the inverse deviation.
  Summary of_set;

  NYBBLE_DEVICE float argument(float x) const { return fmaf(x - mean, gain, bias); }
};

NYBBLE_DEVICE float sigmoid(float z) {
#ifdef __CUDACC__
  // Half the instructions of the intrinsics, which take care of subnormal results.
  float value;
  asm("ex2.approx.ftz.f32 %0, %1; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;"
      : "=f"(value)
      : "f"(z * -1.44269504F));
  return value;
#else
  return 1 / (1 + std::exp(-z));
#endif
}

struct Forward {
  using Call = NormForward;
  using Partial = Moments;
  static constexpr bool kBackward = false;

  // One round's sums, about a value near enough to the mean that little cancels.
  struct Tally {
    float pivot, sum, squares;
  };

  const Geometry& g;
  const NormForward& call;

  NYBBLE_DEVICE void* output() const { return call.y; }

  // What is known of a channel before its set's summary is, and the rest. One thread of each set `writes`
  // the set's results.
  NYBBLE_DEVICE Channel channel(int /*set*/, int c, bool writes) const {
    const DType dtype = call.problem.parameter_dtype;
    const Parameter scale(dtype, call.scale, c), bias(dtype, call.bias, c);
    const Parameter mean(dtype, writes ? call.running.mean : nullptr, c);
    const Parameter variance(dtype, writes ? call.running.variance : nullptr, c);
    return {0,
            scale.value_or(dtype, 1),
            bias.value_or(dtype, 0),
            {mean.value_or(dtype, 0), variance.value_or(dtype, 1)}};
  }
  static NYBBLE_DEVICE Channel complete(Channel channel, Summary summary) {
    return {summary.first, channel.gain * summary.second, channel.bias, {}};
  }

  static NYBBLE_DEVICE Tally open(Moments before, float first_x) {
    return {before.count == 0 ? first_x : before.mean, 0, 0};
  }
  template <int kSize, int kChannels, class Packed>
  NYBBLE_DEVICE void add(const Packed& x, const Packed& /*dy*/, const Channel (&)[kChannels],
                         Tally (&tallies)[kChannels]) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      Tally& tally = tallies[i % kChannels];
      const float difference = x[i] - tally.pivot;
      tally.sum += difference;
      tally.squares = fmaf(difference, difference, tally.squares);
    }
  }
  static NYBBLE_DEVICE Moments close(Moments before, Tally tally, float added) {
    const float shift = __fdividef(tally.sum, before.count + added);
    return {before.count + added, tally.pivot + shift,
            before.squares + fmaf(-tally.sum, shift, tally.squares)};
  }

  // A channel's share of its set's total.
  NYBBLE_DEVICE Moments weigh(Moments moments, const Channel&) const { return moments; }

  // `channel` is any of the set's.
  NYBBLE_DEVICE Summary conclude(int set, Moments total, const Channel& channel, bool writes) const {
    const float variance = __fdividef(total.squares, g.set_size);
    const bool is_empty = g.set_size == 0;
    const Summary summary = {total.mean, is_empty ? 0 : rsqrtf(variance + call.problem.epsilon)};
    if (!writes) return summary;
    save(set, summary);
    const RunningStatistics& running = call.running;
    const bool is_biased = running.convention == RunningVariance::Biased;
    update(channel.of_set.first, running.new_mean, set, total.mean);
    update(channel.of_set.second, running.new_variance, set,
           is_biased ? variance : __fdividef(total.squares, g.set_size - 1));
    return summary;
  }
  NYBBLE_DEVICE Summary frozen(int set, bool writes) const {
    const DType dtype = call.problem.parameter_dtype;
    const Parameter mean(dtype, call.running.mean, set), variance(dtype, call.running.variance, set);
    const Summary summary = {mean.value_or(dtype, 0),
                             rsqrtf(variance.value_or(dtype, 1) + call.problem.epsilon)};
    if (writes) save(set, summary);
    return summary;
  }

  template <int kSize, int kChannels, class Packed>
  NYBBLE_DEVICE void compute(const Packed& x, const Packed& /*dy*/, const Channel (&channels)[kChannels],
                             float (&y)[kSize]) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) y[i] = channels[i % kChannels].argument(x[i]);
    if (call.problem.activation == NormActivation::Silu) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) y[i] *= sigmoid(y[i]);
    } else if (call.problem.activation == NormActivation::Relu) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) y[i] = y[i] < 0 ? 0 : y[i];
    }
  }

 private:
  NYBBLE_DEVICE void save(int set, Summary summary) const {
    if (call.mean != nullptr) call.mean[set] = summary.first;
    if (call.inverse_deviation != nullptr) call.inverse_deviation[set] = summary.second;
  }

  NYBBLE_DEVICE void update(float old, void* updated, int c, float of_batch) const {
    const float weight = call.running.batch_weight;
    store_parameter(call.problem.parameter_dtype, updated, c,
                    g.set_size == 0 ? old : (1 - weight) * old + weight * of_batch);
  }
};

struct Backward {
  using Call = NormBackward;
  using Partial = Sums;
  using Tally = Sums;
  static constexpr bool kBackward = true;

  const Geometry& g;
  const NormBackward& call;

  NYBBLE_DEVICE void* output() const { return call.dx; }

  NYBBLE_DEVICE Channel channel(int set, int c, bool /*writes*/) const {
    const DType dtype = call.problem.parameter_dtype;
    const float mean = call.mean[set];
    const float inverse_deviation = call.inverse_deviation[set];
    const Parameter scale(dtype, call.scale, c), bias(dtype, call.bias, c);
    return {
        mean, scale.value_or(dtype, 1) * inverse_deviation, bias.value_or(dtype, 0), {inverse_deviation, 0}};
  }
  static NYBBLE_DEVICE Channel complete(Channel channel, Summary summary) {
    return {channel.mean, channel.gain, channel.bias, summary};
  }

  static NYBBLE_DEVICE Sums open(Sums before, float /*first_x*/) { return before; }
  template <int kSize, int kChannels, class Packed>
  NYBBLE_DEVICE void add(const Packed& x, const Packed& dy, const Channel (&channels)[kChannels],
                         Sums (&tallies)[kChannels]) const {
    float gradient[kSize];
    before_activation(x, dy, channels, gradient);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      Sums& sums = tallies[i % kChannels];
      sums.plain += gradient[i];
      sums.centred = fmaf(gradient[i], x[i] - channels[i % kChannels].mean, sums.centred);
    }
  }
  static NYBBLE_DEVICE Sums close(Sums /*before*/, Sums tally, float /*added*/) { return tally; }

  // A BatchNorm's total is left unweighed, since it also gives the parameters' gradients.
  NYBBLE_DEVICE Sums weigh(Sums sums, const Channel& channel) const {
    const float weight = is_group() ? channel.gain : 1;
    return {sums.plain * weight, sums.centred * weight};
  }

  NYBBLE_DEVICE Summary conclude(int set, Sums total, const Channel& channel, bool writes) const {
    const float inverse_deviation = channel.of_set.first;
    const float normalised = total.centred * inverse_deviation;
    if (writes && !is_group()) save(set, {total.plain, normalised});
    const float weight = __fdividef(is_group() ? 1 : channel.gain, g.set_size);
    return {total.plain * weight, normalised * weight * inverse_deviation};
  }
  NYBBLE_DEVICE Summary frozen(int /*set*/, bool /*writes*/) const { return {0, 0}; }

  template <int kSize, int kChannels, class Packed>
  NYBBLE_DEVICE void compute(const Packed& x, const Packed& dy, const Channel (&channels)[kChannels],
                             float (&dx)[kSize]) const {
    before_activation(x, dy, channels, dx);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const Channel& channel = channels[i % kChannels];
      const float through_statistics = fmaf(x[i] - channel.mean, channel.of_set.second, channel.of_set.first);
      dx[i] = fmaf(dx[i], channel.gain, call.problem.frozen ? 0 : -through_statistics);
    }
  }

  // A GroupNorm's parameters belong to many sets, so their gradients take a launch of their own.
  NYBBLE_DEVICE bool keeps_channel_sums() const {
    return is_group() && (call.dscale != nullptr || call.dbias != nullptr);
  }

  NYBBLE_DEVICE void save(int c, Sums gradients) const {
    store_parameter(call.problem.parameter_dtype, call.dbias, c, gradients.plain);
    store_parameter(call.problem.parameter_dtype, call.dscale, c, gradients.centred);
  }

 private:
  NYBBLE_DEVICE bool is_group() const { return call.problem.kind == NormKind::Group; }

  template <int kSize, int kChannels, class Packed>
  NYBBLE_DEVICE void before_activation(const Packed& x, const Packed& dy,
                                       const Channel (&channels)[kChannels], float (&gradient)[kSize]) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) gradient[i] = dy[i];
    if (call.problem.activation == NormActivation::Silu) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        const float z = channels[i % kChannels].argument(x[i]);
        const float s = sigmoid(z);
        gradient[i] *= s * fmaf(z, 1 - s, 1);
      }
    } else if (call.problem.activation == NormActivation::Relu) {
#pragma unroll
      for (int i = 0; i < kSize; ++i)
        gradient[i] = channels[i % kChannels].argument(x[i]) <= 0 ? 0 : gradient[i];
    }
  }
};

// The two parts of the workspace.
template <class Pass>
NYBBLE_DEVICE typename Pass::Partial* channel_partials(const Pass& pass) {
  return static_cast<typename Pass::Partial*>(pass.call.workspace);
}
template <class T, class Pass>
NYBBLE_DEVICE T* set_values(const Pass& pass) {
  return reinterpret_cast<T*>(static_cast<char*>(pass.call.workspace) + pass.g.set_offset);
}

}  // namespace nybble::cuda
