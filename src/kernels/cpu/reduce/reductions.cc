#include "kernels/cpu/elementwise/math.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

// No lane adds more than this many floats before its sum moves to a double, so error does not grow
// with length.
constexpr int64_t kRun = 32;

template <class T>
struct Sum {
  static constexpr T kIdentity = 0;
  static HWY_INLINE Vector<T> combine(Vector<T> a, Vector<T> b) { return hn::Add(a, b); }
  static double merge(double a, double b) { return a + b; }
  static HWY_INLINE float total(Floats x) { return hn::ReduceSum(kF32, x); }
};

template <class T>
struct Max {
  static constexpr T kIdentity = std::is_integral_v<T> ? std::numeric_limits<T>::min() : -kInfinity;
  static HWY_INLINE Vector<T> combine(Vector<T> a, Vector<T> b) {
    if constexpr (std::is_integral_v<T>) {
      return hn::Max(a, b);
    } else {
      return larger(a, b);
    }
  }
  static double merge(double a, double b) { return b > a || std::isnan(b) ? b : a; }
  static HWY_INLINE float total(Floats x) {
    return hn::AllFalse(kF32, hn::IsNaN(x)) ? hn::ReduceMax(kF32, x) : NAN;
  }
};

struct Min {
  static constexpr float kIdentity = kInfinity;
  static HWY_INLINE Floats combine(Floats a, Floats b) { return smaller(a, b); }
  static double merge(double a, double b) { return b < a || std::isnan(b) ? b : a; }
  static HWY_INLINE float total(Floats x) { return -Max<float>::total(hn::Neg(x)); }
};

// Folds term(position, count), of which only the first `count` lanes matter.
template <class Fold, class Term>
HWY_INLINE double fold(int64_t count, const Term& term) {
  const Floats identity = splat(Fold::kIdentity);
  double result = Fold::kIdentity;
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(count, i + 2 * kRun * kLanes);
    Floats even = identity;
    Floats odd = identity;
    for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
      even = Fold::combine(even, term(i, kLanes));
      odd = Fold::combine(odd, term(i + kLanes, kLanes));
    }
    for (; i < end; i += kLanes)
      even = Fold::combine(even, hn::IfThenElse(hn::FirstN(kF32, end - i), term(i, end - i), identity));
    result = Fold::merge(result, Fold::total(Fold::combine(even, odd)));
  }
  return result;
}

// Reads values of type T from an array of Stored, which is T or else bytes that stand for floats.
template <class T, class Stored>
HWY_INLINE Vector<T> read(const void* array, int64_t index, int64_t count, const Levels& levels) {
  const auto stored =
      load_up_to(hn::Rebind<Stored, Full<T>>(), static_cast<const Stored*>(array) + index, count);
  if constexpr (std::is_same_v<T, Stored>) {
    return stored;
  } else {
    const Ints level = hn::Xor(hn::PromoteTo(kI32, stored), hn::Set(kI32, levels.flip));
    return hn::Mul(hn::Sub(hn::ConvertTo(kF32, level), splat(levels.zero_point)), splat(levels.scale));
  }
}

void quantize(const float* input, int64_t count, Levels levels, uint8_t* output) {
  constexpr hn::Rebind<uint8_t, Full<float>> kBytes;
  for_each_vector(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    const Floats steps = hn::Round(hn::Div(load_up_to(kF32, input + i, part), splat(levels.scale)));
    const Floats level = hn::Add(steps, splat(levels.zero_point));
    const Floats inside = hn::IfThenElseZero(hn::Gt(level, splat(0)), hn::Min(level, splat(255)));
    store_up_to(hn::Xor(hn::DemoteTo(kBytes, nearest(inside)), hn::Set(kBytes, levels.flip)), output + i,
                part);
  });
}

template <class Fold, class Stored = float>
double reduce_row(const void* input, Levels levels, int64_t count) {
  return fold<Fold>(count, [&](int64_t i, int64_t part)
                               NYBBLE_LAMBDA { return read<float, Stored>(input, i, part, levels); });
}

template <class Fold, class Stored>
void reduce_columns(const void* input, Levels levels, int64_t rows, int64_t stride, int64_t columns,
                    double* results) {
  std::fill_n(results, columns, Fold::kIdentity);
  for (int64_t first = 0; first < rows; first += kRun) {
    for_each_vector(columns, [&](int64_t c, int64_t part) NYBBLE_LAMBDA {
      Floats partial = splat(Fold::kIdentity);
      for (int64_t r = first; r < std::min(rows, first + kRun); ++r)
        partial = Fold::combine(partial, read<float, Stored>(input, r * stride + c, part, levels));
      std::array<float, kLanes> lanes;
      store(partial, lanes.data());
      for (int64_t i = 0; i < part; ++i) results[c + i] = Fold::merge(results[c + i], lanes[i]);
    });
  }
}

template <class Fold>
int64_t position_in_row(const float* input, int64_t count) {
  const Floats extreme = splat(reduce_row<Fold>(input, {}, count));
  for (int64_t i = 0;; i += kLanes) {  // A match comes before the zeros that pad the last vector.
    const Floats x = load_up_to(kF32, input + i, count - i);
    if (const int64_t lane = hn::FindFirstTrue(kF32, hn::Or(hn::Eq(x, extreme), hn::IsNaN(x))); lane >= 0)
      return i + lane;
    if (i + kLanes >= count) return 0;  // Only if another thread changes the input.
  }
}

template <class Fold>
void find_positions(const float* input, int64_t rows, int64_t stride, int64_t columns, int64_t* positions) {
  if (stride == 1) return static_cast<void>(*positions = position_in_row<Fold>(input, rows));
  for_each_vector(columns, [&](int64_t c, int64_t part) NYBBLE_LAMBDA {
    Floats best = load_up_to(kF32, input + c, part);
    Ints position = hn::Zero(kI32);
    for (int64_t r = 1; r < rows; ++r) {
      const Floats x = load_up_to(kF32, input + r * stride + c, part);
      const auto stays =
          hn::Or(std::is_same_v<Fold, Min> ? hn::Ge(x, best) : hn::Le(x, best), hn::IsNaN(best));
      best = hn::IfThenElse(stays, best, x);
      position =
          hn::IfThenElse(hn::RebindMask(kI32, stays), position, hn::Set(kI32, static_cast<int32_t>(r)));
    }
    std::array<int32_t, kLanes> lanes;
    store(position, lanes.data());
    std::copy_n(lanes.begin(), part, positions + c);
  });
}

void softmax(const float* input, int64_t count, bool logarithm, float* output) {
  const Floats largest = splat(reduce_row<Max<float>>(input, {}, count));
  int64_t ties =
      0;  // For the logarithm, the maxima's ones are counted apart, or they would swamp a small rest.
  const double sum = fold<Sum<float>>(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    const Floats shifted = hn::Sub(load_up_to(kF32, input + i, part), largest);
    const Floats power = exp_of_negative(shifted);
    store_up_to(logarithm ? shifted : power, output + i, part);
    if (!logarithm) return power;
    const auto is_largest = hn::And(hn::Eq(shifted, splat(0)), hn::FirstN(kF32, part));
    ties += hn::CountTrue(kF32, is_largest);
    return hn::IfThenZeroElse(is_largest, power);
  });
  const Floats factor = splat(logarithm ? 1 : 1 / sum);
  const Floats shift = splat(logarithm ? -std::log1p(ties - 1 + sum) : 0);
  for_each_vector(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    store_up_to(hn::MulAdd(load_up_to(kF32, output + i, part), factor, shift), output + i, part);
  });
}

void normalize(const float* input, int64_t count, const RowNorm& norm, float* output) {
  Floats mean_high = splat(0);
  Floats mean_low = splat(0);
  const auto centred = [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    return hn::Sub(hn::Sub(load_up_to(kF32, input + i, part), mean_high), mean_low);
  };
  if (norm.centred) {
    // Summing distances from one element, and keeping the mean in two floats, preserves a small spread
    // around a large mean.
    mean_high = splat(input[0]);
    const double mean = input[0] + fold<Sum<float>>(count, centred) / count;
    mean_high = splat(mean);
    mean_low = splat(mean - static_cast<float>(mean));
  }
  const double squares = fold<Sum<float>>(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    const Floats x = centred(i, part);
    return hn::Mul(x, x);
  });
  const Floats factor = splat(1 / std::sqrt(squares / count + norm.epsilon));
  const float* scale = norm.scale;
  const float* bias = norm.bias;
  for_each_vector(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    Floats y = hn::Mul(centred(i, part), factor);
    if (scale != nullptr) y = hn::Mul(y, load_up_to(kF32, scale + i, part));
    if (bias != nullptr) y = hn::Add(y, load_up_to(kF32, bias + i, part));
    store_up_to(y, output + i, part);
  });
}

template <template <class> class FoldOf, class T, class Stored = T>
void pool(const PoolWindow& window, void* output) {
  using Fold = FoldOf<T>;
  constexpr Full<T> kTag;
  const auto [first, rows, row_stride, columns, column_stride, channels, divisor, levels] = window;
  for_each_vector<hn::MaxLanes(kTag)>(channels, [&](int64_t c, int64_t part) NYBBLE_LAMBDA {
    Vector<T> result = hn::Set(kTag, Fold::kIdentity);
    for (int64_t y = 0; y < rows; ++y) {
      const Stored* row = static_cast<const Stored*>(first) + y * row_stride + c;
      Vector<T> of_row = hn::Set(kTag, Fold::kIdentity);
      for (int64_t x = 0; x < columns; ++x)
        of_row = Fold::combine(of_row, read<T, Stored>(row, x * column_stride, part, levels));
      result = Fold::combine(result, of_row);
    }
    if constexpr (std::is_same_v<Fold, Sum<float>>) result = hn::Div(result, splat(divisor));
    store_up_to(result, static_cast<T*>(output) + c, part);
  });
}

void pool_arg_max(const WindowRow& row) {
  constexpr Full<uint32_t> kU32;
  const auto [plane, first, rows, row_stride, width, size, stride, dilation, pad, outputs, positions] = row;
  const Ints steps = hn::Mul(hn::Iota(kI32, 0), hn::Set(kI32, stride));
  for_each_vector(outputs, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    Floats best = splat(0);
    Ints winner = hn::Set(kI32, -1);
    for (int64_t start = first; start < first + rows * row_stride; start += row_stride) {
      for (int64_t k = 0, x = i * stride - pad; k < size && x < width; ++k, x += dilation) {
        const Ints column = hn::Add(steps, hn::Set(kI32, x));
        const auto inside = hn::RebindMask(kI32, hn::Lt(hn::BitCast(kU32, column), hn::Set(kU32, width)));
        const Floats value = stride == 1 && x >= 0 && x + kLanes <= width
                                 ? load<float>(plane + start + x)
                                 : hn::GatherIndex(kF32, plane + start, hn::IfThenElseZero(inside, column));
        const auto stays = hn::RebindMask(kI32, hn::Or(hn::Le(value, best), hn::IsNaN(best)));
        const auto wins = hn::AndNot(hn::AndNot(hn::IsNegative(winner), stays), inside);
        best = hn::IfThenElse(hn::RebindMask(kF32, wins), value, best);
        winner = hn::IfThenElse(wins, hn::Add(column, hn::Set(kI32, start)), winner);
      }
    }
    store_up_to(hn::Max(winner, hn::Zero(kI32)), positions + i, part);
  });
}

// kTaps is 0 for any number.
template <int kTaps, bool kLargest = false>
void interpolate_taps(const Interpolation& work) {
  const auto [input, positions, weights, given_taps, tap_stride, slices, inner, output, largest] = work;
  const int64_t taps = kTaps > 0 ? kTaps : given_taps;
  const Floats identity = splat(kLargest ? -kInfinity : 0);
  const auto add = [](Floats total, Floats x, Floats weight) NYBBLE_LAMBDA {
    return kLargest ? larger(total, hn::Mul(x, weight)) : hn::MulAdd(x, weight, total);
  };
  if (inner == 1) {
    for_each_vector(slices, [&](int64_t n, int64_t part) NYBBLE_LAMBDA {
      Floats total = identity;
      for (int64_t t = n; t < taps * tap_stride; t += tap_stride) {
        const Floats x = hn::GatherIndex(kF32, input, load_up_to(kI32, positions + t, part));
        total = add(total, x, load_up_to(kF32, weights + t, part));
      }
      store_up_to(total, output + n, part);
    });
    return;
  }
  for (int64_t n = 0; n < slices; ++n) {
    for_each_vector(inner, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
      Floats total = identity;
      for (int64_t t = 0; t < taps; ++t) {
        const Floats x = load_up_to(kF32, input + positions[t * tap_stride + n] * inner + i, part);
        total = add(total, x, splat(weights[t * tap_stride + n]));
      }
      store_up_to(total, output + n * inner + i, part);
    });
  }
}

void interpolate(const Interpolation& work) {
  if (work.largest) return interpolate_taps<0, true>(work);
  work.taps == 2 ? interpolate_taps<2>(work) : interpolate_taps<0>(work);
}

template <class Fold, class Stored>
constexpr Reducer kReducer = {reduce_row<Fold, Stored>, reduce_columns<Fold, Stored>};

}  // namespace

constinit const ReductionKernels kReductions = {
    .of_floats = {kReducer<Sum<float>, float>, kReducer<Max<float>, float>, kReducer<Min, float>},
    .of_levels = {kReducer<Sum<float>, uint8_t>, kReducer<Max<float>, uint8_t>, kReducer<Min, uint8_t>},
    .arg_max = find_positions<Max<float>>,
    .arg_min = find_positions<Min>,
    .softmax = softmax,
    .normalize = normalize,
    .average_pool = pool<Sum, float>,
    .average_pool_of_levels = pool<Sum, float, uint8_t>,
    .max_pool = pool<Max, float>,
    .max_pool_u8 = pool<Max, uint8_t>,
    .max_pool_i8 = pool<Max, int8_t>,
    .quantize = quantize,
    .interpolate = interpolate,
    .pool_arg_max = pool_arg_max,
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
