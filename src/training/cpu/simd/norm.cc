#include "kernels/cpu/elementwise/halves.h"
#include "kernels/cpu/elementwise/math.h"
#include "training/cpu/norm_kernels.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

using Doubles = Vector<double>;
constexpr Full<double> kF64;
constexpr int64_t kLine = 64;

// No lane adds more floats than this before its sum moves to a double.
constexpr int64_t kNormRun = 32;

template <DType kType>
using Element = std::conditional_t<kType == DType::F32, float, uint16_t>;

template <DType kType>
HWY_INLINE Floats read(const std::byte* array, int64_t at, int64_t count) {
  const auto bits =
      load_up_to(Narrow<Element<kType>>(), reinterpret_cast<const Element<kType>*>(array) + at, count);
  if constexpr (kType == DType::F32) {
    return bits;
  } else {
    return kType == DType::F16 ? from_half(bits) : from_bfloat16(bits);
  }
}

template <DType kType>
HWY_INLINE auto to_stored(Floats x) {
  if constexpr (kType == DType::F32) {
    return x;
  } else {
    return kType == DType::F16 ? to_half(x) : to_bfloat16(x);
  }
}

HWY_INLINE uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// The address may lie outside the array.
HWY_INLINE void prefetch(const std::byte* array, int64_t offset) {
  prefetch_far(
      reinterpret_cast<const std::byte*>(address_of(array) + offset));  // NOLINT(performance-no-int-to-ptr)
}

// The coefficients of one channel in every lane, or of a channel for each lane.
struct Coefficients {
  Floats centre, factor, shift, slope, offset;

  template <bool kAcross>
  static HWY_INLINE Coefficients of(const NormCoefficients& all, int64_t channel) {
    const auto get = [&](const float* array) NYBBLE_LAMBDA {
      return kAcross ? load<float>(array + channel) : splat(array[channel]);
    };
    return {get(all.centre), get(all.factor), get(all.shift), get(all.slope), get(all.offset)};
  }
};

HWY_INLINE Floats activate(Floats z, NormActivation activation) {
  if (activation == NormActivation::None) return z;
  return activation == NormActivation::Relu ? at_least(z, splat(0)) : hn::Mul(z, sigmoid(z));
}

HWY_INLINE Floats before_activation(Floats dy, Floats centred, const Coefficients& k,
                                    NormActivation activation) {
  if (activation == NormActivation::None) return dy;
  const Floats z = hn::MulAdd(centred, k.factor, k.shift);
  if (activation == NormActivation::Relu) return hn::IfThenZeroElse(hn::Le(z, splat(0)), dy);
  const Floats gate = sigmoid(z);
  return hn::Mul(hn::Mul(dy, gate), hn::MulAdd(z, hn::Sub(splat(1), gate), splat(1)));
}

// ---- Sums.

// A vector of floats' worth of doubles.
struct Wide {
  Doubles low, high;

  static HWY_INLINE Wide zero() { return {hn::Zero(kF64), hn::Zero(kF64)}; }
  static HWY_INLINE Wide of(Floats x) { return {hn::PromoteLowerTo(kF64, x), hn::PromoteUpperTo(kF64, x)}; }
  HWY_INLINE void add(const Wide& x) { *this = {hn::Add(low, x.low), hn::Add(high, x.high)}; }
  HWY_INLINE void add_square(const Wide& x) {
    *this = {hn::MulAdd(x.low, x.low, low), hn::MulAdd(x.high, x.high, high)};
  }
  HWY_INLINE double total() const { return hn::ReduceSum(kF64, hn::Add(low, high)); }
  HWY_INLINE void add_to(double* sums) const {
    store(hn::Add(low, load<double>(sums)), sums);
    store(hn::Add(high, load<double>(sums + kLanes / 2)), sums + kLanes / 2);
  }
};

// `count` vectors, `step` elements apart, of which the first `lanes` exist.
struct Walk {
  int64_t first, count, step, lanes;
  int64_t ahead;  // The bytes from each to what is prefetched.
};

// In doubles throughout, since the centre is only one of the values and may be far from their mean.
template <DType kType>
HWY_INLINE void add_moments(const NormTile& tile, const Coefficients& k, const Walk& walk, Wide& first,
                            Wide& second) {
  for (int64_t i = 0, at = walk.first; i < walk.count; ++i, at += walk.step) {
    prefetch(tile.x, at * sizeof(Element<kType>) + walk.ahead);
    Floats centred = hn::Sub(read<kType>(tile.x, at, walk.lanes), k.centre);
    if (walk.lanes < kLanes) centred = hn::IfThenElseZero(hn::FirstN(kF32, walk.lanes), centred);
    const Wide wide = Wide::of(centred);
    first.add(wide);
    second.add_square(wide);
  }
}

template <DType kType>
HWY_INLINE void add_gradients(const NormTile& tile, const Coefficients& k, const Walk& walk, Wide& first,
                              Wide& second) {
  for (int64_t i = 0, at = walk.first; i < walk.count;) {
    Floats plain = splat(0);
    Floats weighted = splat(0);
    for (const int64_t end = std::min(walk.count, i + kNormRun); i < end; ++i, at += walk.step) {
      prefetch(tile.x, at * sizeof(Element<kType>) + walk.ahead);
      prefetch(tile.dy, at * sizeof(Element<kType>) + walk.ahead);
      const Floats centred = hn::Sub(read<kType>(tile.x, at, walk.lanes), k.centre);
      Floats g = before_activation(read<kType>(tile.dy, at, walk.lanes), centred, k, tile.activation);
      if (walk.lanes < kLanes) g = hn::IfThenElseZero(hn::FirstN(kF32, walk.lanes), g);
      plain = hn::Add(plain, g);
      weighted = hn::MulAdd(g, centred, weighted);
    }
    first.add(Wide::of(plain));
    second.add(Wide::of(weighted));
  }
}

template <auto add>
void sum_along(const NormTile& given, const NormSums& sums) {
  constexpr int64_t kAhead = 2048;
  const NormTile tile = given;  // A copy stays in registers, whatever is stored.
  const int64_t whole = tile.length / kLanes;
  const int64_t rest = tile.length % kLanes;
  for (int64_t channel = 0; channel < tile.channels; ++channel) {
    const auto k = Coefficients::of<false>(tile.coefficients, channel);
    Wide first = Wide::zero();
    Wide second = Wide::zero();
    for (int64_t row = 0; row < tile.rows; ++row) {
      const int64_t start = row * tile.row_stride + channel * tile.channel_stride;
      add(tile, k, {start, whole, kLanes, kLanes, kAhead}, first, second);
      if (rest > 0) add(tile, k, {start + whole * kLanes, 1, 0, rest, kAhead}, first, second);
    }
    sums.first[channel] = first.total();
    sums.second[channel] = second.total();
  }
}

template <auto add, DType kType>
void sum_across(const NormTile& given, const NormSums& sums) {
  constexpr int64_t kRows = 16;
  const NormTile tile = given;
  for (double* array : {sums.first, sums.second})
    std::fill_n(array, (tile.channels + kLanes - 1) & -kLanes, 0);
  const int64_t ahead = kRows * tile.row_stride * sizeof(Element<kType>);
  for (int64_t row = 0; row < tile.rows; row += kRows) {
    for_each_vector(tile.channels, [&](int64_t channel, int64_t lanes) NYBBLE_LAMBDA {
      Wide first = Wide::zero();
      Wide second = Wide::zero();
      add(tile, Coefficients::of<true>(tile.coefficients, channel),
          {row * tile.row_stride + channel, std::min(kRows, tile.rows - row), tile.row_stride, lanes, ahead},
          first, second);
      first.add_to(sums.first + channel);
      second.add_to(sums.second + channel);
    });
  }
}

// ---- Outputs.

template <DType kType, bool kBackward>
HWY_INLINE void write_vector(const NormTile& tile, const Coefficients& k, int64_t at, int64_t lanes,
                             bool streams) {
  prefetch(tile.x, at * sizeof(Element<kType>) + tile.ahead);
  const Floats centred = hn::Sub(read<kType>(tile.x, at, lanes), k.centre);
  Floats result;
  if constexpr (kBackward) {
    prefetch(tile.dy, at * sizeof(Element<kType>) + tile.ahead);
    const Floats g = before_activation(read<kType>(tile.dy, at, lanes), centred, k, tile.activation);
    result =
        tile.frozen ? hn::Mul(g, k.factor) : hn::MulAdd(g, k.factor, hn::MulAdd(centred, k.slope, k.offset));
  } else {
    result = activate(hn::MulAdd(centred, k.factor, k.shift), tile.activation);
  }
  auto* target = reinterpret_cast<Element<kType>*>(tile.output) + at;
  const auto stored = to_stored<kType>(result);
  if (streams && kLanes * sizeof(Element<kType>) >= 16) {
    hn::Stream(stored, Narrow<Element<kType>>(), target);
  } else {
    store_up_to(stored, target, lanes);
  }
}

template <DType kType, bool kBackward>
void write_along(const NormTile& given) {
  constexpr int64_t kSize = sizeof(Element<kType>);
  constexpr int64_t kPerLine = kLine / kSize;
  const NormTile tile = given;
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t channel = 0; channel < tile.channels; ++channel) {
      const auto k = Coefficients::of<false>(tile.coefficients, channel);
      int64_t at = row * tile.row_stride + channel * tile.channel_stride;
      const int64_t end = at + tile.length;
      // Only whole cache lines are streamed.
      int64_t stop = tile.streams
                         ? std::min<int64_t>(end, at + -address_of(tile.output + at * kSize) % kLine / kSize)
                         : end;
      for (;; stop = end) {
        for_each_vector(stop - at, [&](int64_t i, int64_t lanes) NYBBLE_LAMBDA {
          write_vector<kType, kBackward>(tile, k, at + i, lanes, false);
        });
        if (stop == end) break;
        for (at = stop, stop += (end - stop) & -kPerLine; at < stop; at += kLanes)
          write_vector<kType, kBackward>(tile, k, at, kLanes, true);
      }
    }
  }
  if (tile.streams) hwy::FlushStream();
}

template <DType kType, bool kBackward>
void write_across(const NormTile& given) {
  constexpr int64_t kSize = sizeof(Element<kType>);
  const NormTile tile = given;
  const bool streams =
      tile.streams &&
      (address_of(tile.output) | tile.row_stride * kSize | tile.channels * kSize) % kLine == 0;
  for (int64_t row = 0; row < tile.rows; ++row) {
    for_each_vector(tile.channels, [&](int64_t channel, int64_t lanes) NYBBLE_LAMBDA {
      write_vector<kType, kBackward>(tile, Coefficients::of<true>(tile.coefficients, channel),
                                     row * tile.row_stride + channel, lanes, streams);
    });
  }
  if (streams) hwy::FlushStream();
}

template <DType kType>
constexpr NormLoops kAlong = {sum_along<add_moments<kType>>, write_along<kType, false>,
                              sum_along<add_gradients<kType>>, write_along<kType, true>};
template <DType kType>
constexpr NormLoops kAcross = {sum_across<add_moments<kType>, kType>, write_across<kType, false>,
                               sum_across<add_gradients<kType>, kType>, write_across<kType, true>};

}  // namespace

constinit const NormKernels kNorms = {{kAlong<DType::F32>, kAlong<DType::F16>, kAlong<DType::BF16>},
                                      {kAcross<DType::F32>, kAcross<DType::F16>, kAcross<DType::BF16>}};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
