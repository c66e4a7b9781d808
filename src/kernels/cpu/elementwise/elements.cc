#include "kernels/cpu/elementwise/halves.h"
#include "kernels/cpu/elementwise/math.h"
// Highway's own header must follow the settings in vectors.h.
#include <hwy/contrib/math/math-inl.h>

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

// `compute` takes one to three vectors of kLanes elements of type In.
template <auto compute, int kArity = 1, class In = float>
void map(const void* a, const void* b, const void* c, void* output, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    const auto argument = [&](const void* array) NYBBLE_LAMBDA {
      return load_up_to(Narrow<In>(), static_cast<const In*>(array) + i, part);
    };
    const auto put = [&]<class V>(V result) NYBBLE_LAMBDA {
      store_up_to(result, static_cast<hn::TFromV<V>*>(output) + i, part);
    };
    if constexpr (kArity == 1) {
      put(compute(argument(a)));
    } else if constexpr (kArity == 2) {
      put(compute(argument(a), argument(b)));
    } else {
      put(compute(argument(a), argument(b), argument(c)));
    }
  });
}

HWY_INLINE Floats neg(Floats x) { return hn::Neg(x); }
HWY_INLINE Floats abs(Floats x) { return hn::Abs(x); }
HWY_INLINE Floats floor(Floats x) { return hn::Floor(x); }
HWY_INLINE Floats ceil(Floats x) { return hn::Ceil(x); }
HWY_INLINE Floats round(Floats x) { return hn::Round(x); }
HWY_INLINE Floats sqrt(Floats x) { return hn::Sqrt(x); }
HWY_INLINE Floats sin(Floats x) { return hn::Sin(kF32, x); }
HWY_INLINE Floats cos(Floats x) { return hn::Cos(kF32, x); }
HWY_INLINE Floats add(Floats a, Floats b) { return hn::Add(a, b); }
HWY_INLINE Floats sub(Floats a, Floats b) { return hn::Sub(a, b); }
HWY_INLINE Floats mul(Floats a, Floats b) { return hn::Mul(a, b); }
HWY_INLINE Floats div(Floats a, Floats b) { return hn::Div(a, b); }
HWY_INLINE Floats real(Floats x, Floats scale, Floats zero) { return hn::Mul(hn::Sub(x, zero), scale); }

HWY_INLINE Floats level(Floats x, Floats scale, Floats zero) {
  const Floats y = hn::Add(hn::Round(hn::Div(x, scale)), zero);
  return hn::IfThenElse(hn::IsNaN(y), splat(-kInfinity), y);
}

HWY_INLINE Floats log(Floats x) {
  const Floats outside = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-kInfinity), hn::NaN(kF32));
  const Floats inside = hn::IfThenElse(hn::IsInf(x), x, hn::Log(kF32, x));
  return hn::IfThenElse(hn::Gt(x, splat(0)), inside, outside);
}

// Highway's range reduction holds only for moderate angles; the C library takes the rest.
template <auto compute, Function kFunction>
void periodic(const void* a, const void* b, const void* c, void* output, int64_t count) {
  bool moderate = true;
  for_each_vector(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    const Floats x = load_up_to(kF32, static_cast<const float*>(a) + i, part);
    moderate &= hn::AllTrue(kF32, hn::Lt(hn::Abs(x), splat(8192)));
  });
  (moderate ? map<compute> : kBaselineElements.function(kFunction, DType::F32))(a, b, c, output, count);
}

ElementKernel find_function(Function function, DType arguments) {
  if (arguments != DType::F32) return nullptr;
  switch (function) {
    case Function::Neg: return map<neg>;
    case Function::Abs: return map<abs>;
    case Function::Floor: return map<floor>;
    case Function::Ceil: return map<ceil>;
    case Function::Round: return map<round>;
    case Function::Sqrt: return map<sqrt>;
    case Function::Exp: return map<exp>;
    case Function::Log: return map<log>;
    case Function::Sin: return periodic<sin, Function::Sin>;
    case Function::Cos: return periodic<cos, Function::Cos>;
    case Function::Tanh: return map<tanh>;
    case Function::Erf: return map<erf>;
    case Function::Sigmoid: return map<sigmoid>;
    case Function::Gelu: return map<gelu>;
    case Function::GeluTanh: return map<gelu_tanh>;
    case Function::Silu: return map<silu>;
    case Function::HardSwish: return map<hard_swish>;
    case Function::Add: return map<add, 2>;
    case Function::Sub: return map<sub, 2>;
    case Function::Mul: return map<mul, 2>;
    case Function::Div: return map<div, 2>;
    case Function::Min: return map<smaller, 2>;
    case Function::Max: return map<larger, 2>;
    case Function::Level: return map<level, 3>;
    case Function::Real: return map<real, 3>;
    default: return nullptr;
  }
}

template <class T>
HWY_INLINE Floats from_integer(hn::Vec<Narrow<T>> x) {
  return hn::ConvertTo(kF32, hn::PromoteTo(kI32, x));
}

template <class T>
HWY_INLINE hn::Vec<Narrow<T>> to_integer(Floats x) {
  const Floats number = hn::IfThenZeroElse(hn::IsNaN(x), x);
  const Floats inside = hn::Clamp(number, splat(hwy::LimitsMin<T>()), splat(hwy::LimitsMax<T>()));
  return hn::DemoteTo(Narrow<T>(), hn::ConvertInRangeTo(kI32, inside));
}

HWY_INLINE Floats from_int32(Ints x) { return hn::ConvertTo(kF32, x); }

ElementKernel find_conversion(DType from, DType to) {
  if (to == DType::F32) {
    switch (from) {
      case DType::U8: return map<from_integer<uint8_t>, 1, uint8_t>;
      case DType::I8: return map<from_integer<int8_t>, 1, int8_t>;
      case DType::I32: return map<from_int32, 1, int32_t>;
      case DType::F16: return map<from_half, 1, uint16_t>;
      case DType::BF16: return map<from_bfloat16, 1, uint16_t>;
      default: return nullptr;
    }
  }
  if (from != DType::F32) return nullptr;
  switch (to) {
    case DType::U8: return map<to_integer<uint8_t>>;
    case DType::I8: return map<to_integer<int8_t>>;
    case DType::F16: return map<to_half>;
    case DType::BF16: return map<to_bfloat16>;
    default: return nullptr;
  }
}

// A shuffle reaches 16 entries, so each of the upper four bits halves the choice among 16 shuffles.
template <int kEntries>
HWY_INLINE Vector<uint8_t> entry_for(const uint8_t* table, Vector<uint8_t> index) {
  if constexpr (kEntries == 16) {
    return hn::TableLookupBytes(hn::LoadDup128(kU8, table), hn::And(index, hn::Set(kU8, 15)));
  } else {
    return hn::IfThenElse(hn::TestBit(index, hn::Set(kU8, kEntries / 2)),
                          entry_for<kEntries / 2>(table + kEntries / 2, index),
                          entry_for<kEntries / 2>(table, index));
  }
}

void look_up(const uint8_t* table, const uint8_t* input, uint8_t* output, int64_t count) {
  if constexpr (kVectorBytes == 16) {  // Narrow shuffles lose to one load for each element.
    std::transform(input, input + count, output, [table](uint8_t index) { return table[index]; });
  } else {
    for_each_vector<kVectorBytes>(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
      store_up_to(entry_for<256>(table, load_up_to(kU8, input + i, part)), output + i, part);
    });
  }
}

}  // namespace

constinit const ElementKernels kElements = {find_function, find_conversion, look_up};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
