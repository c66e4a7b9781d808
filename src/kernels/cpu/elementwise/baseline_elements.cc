// Plain loops, which the compiler vectorises where the baseline has the instruction.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "kernels/cpu/elementwise/element_kernels.h"

namespace nybble::cpu {
namespace {

template <class T, auto compute>
void map(const void* a, const void* b, const void* /*c*/, void* output, int64_t count) {
  const auto* x = static_cast<const T*>(a);
  const auto* y = static_cast<const T*>(b);
  if constexpr (std::is_invocable_v<decltype(compute), T>) {
    auto* result = static_cast<decltype(compute(*x))*>(output);
    for (int64_t i = 0; i < count; ++i) result[i] = compute(x[i]);
  } else {
    auto* result = static_cast<decltype(compute(*x, *y))*>(output);
    for (int64_t i = 0; i < count; ++i) result[i] = compute(x[i], y[i]);
  }
}

template <class T>
void select(const void* a, const void* b, const void* c, void* output, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T if_true = static_cast<const T*>(b)[i];
    const T if_false = static_cast<const T*>(c)[i];
    static_cast<T*>(output)[i] = static_cast<const uint8_t*>(a)[i] != 0 ? if_true : if_false;
  }
}

template <class T>
ElementKernel ordered_function(Function function) {
  switch (function) {
    case Function::Equal: return map<T, [](T a, T b) -> uint8_t { return a == b; }>;
    case Function::Less: return map<T, [](T a, T b) -> uint8_t { return a < b; }>;
    case Function::LessOrEqual: return map<T, [](T a, T b) -> uint8_t { return a <= b; }>;
    case Function::Min: return map<T, [](T a, T b) { return b < a || std::isnan(b) ? b : a; }>;
    case Function::Max: return map<T, [](T a, T b) { return a < b || std::isnan(b) ? b : a; }>;
    case Function::Sign: return map<T, [](T a) -> T { return 0 < a ? T{1} : a < T{0} ? T(-1) : a; }>;
    default: return nullptr;
  }
}

// Those whose bits do not depend on the sign. Wide stops narrow types from being promoted to int.
template <class T, class Wide = std::common_type_t<T, unsigned>>
ElementKernel wrapping_function(Function function) {
  switch (function) {
    case Function::Neg: return map<T, [](T a) -> T { return Wide{0} - a; }>;
    case Function::Not: return map<T, [](T a) -> T { return ~Wide{a}; }>;
    case Function::Add: return map<T, [](T a, T b) -> T { return Wide{a} + b; }>;
    case Function::Sub: return map<T, [](T a, T b) -> T { return Wide{a} - b; }>;
    case Function::Mul: return map<T, [](T a, T b) -> T { return Wide{a} * b; }>;
    case Function::And: return map<T, [](T a, T b) -> T { return a & b; }>;
    case Function::Or: return map<T, [](T a, T b) -> T { return a | b; }>;
    case Function::Xor: return map<T, [](T a, T b) -> T { return a ^ b; }>;
    case Function::Select: return select<T>;
    default: return nullptr;
  }
}

template <class T>
T negate(T a) {
  return static_cast<T>(0 - static_cast<uint64_t>(a));
}

// Dividing the lowest value by -1 would trap.
template <class T>
bool is_minus_one(T a) {
  return std::is_signed_v<T> && a == static_cast<T>(-1);
}

template <class T>
ElementKernel integer_function(Function function) {
  switch (function) {
    case Function::Abs: return map<T, [](T a) { return 0 < a ? a : std::is_signed_v<T> ? negate(a) : a; }>;
    case Function::Div:
      return map<T, [](T a, T b) -> T { return b == 0 ? 0 : is_minus_one(b) ? negate(a) : a / b; }>;
    case Function::Remainder:
      return map<T, [](T a, T b) -> T { return b == 0 || is_minus_one(b) ? 0 : a % b; }>;
    default: break;
  }
  const ElementKernel kernel = wrapping_function<std::make_unsigned_t<T>>(function);
  return kernel != nullptr ? kernel : ordered_function<T>(function);
}

template <class T>
ElementKernel library_function(Function function) {
  switch (function) {
    case Function::Sin: return map<T, [](T a) { return std::sin(a); }>;
    case Function::Cos: return map<T, [](T a) { return std::cos(a); }>;
    case Function::Remainder: return map<T, [](T a, T b) { return std::fmod(a, b); }>;
    case Function::Pow: return map<T, [](T a, T b) { return std::pow(a, b); }>;
    default: return ordered_function<T>(function);
  }
}

double sigmoid(double a) { return 1 / (1 + std::exp(-a)); }

double gelu_tanh(double a) {
  return a * sigmoid(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (a + 0.044715 * a * a * a));
}

ElementKernel double_function(Function function) {
  using T = double;
  switch (function) {
    case Function::Neg: return map<T, [](T a) { return -a; }>;
    case Function::Abs: return map<T, [](T a) { return std::abs(a); }>;
    case Function::Floor: return map<T, [](T a) { return std::floor(a); }>;
    case Function::Ceil: return map<T, [](T a) { return std::ceil(a); }>;
    case Function::Round: return map<T, [](T a) { return std::nearbyint(a); }>;
    case Function::Sqrt: return map<T, [](T a) { return std::sqrt(a); }>;
    case Function::Exp: return map<T, [](T a) { return std::exp(a); }>;
    case Function::Log: return map<T, [](T a) { return std::log(a); }>;
    case Function::Tanh: return map<T, [](T a) { return std::tanh(a); }>;
    case Function::Erf: return map<T, [](T a) { return std::erf(a); }>;
    case Function::Sigmoid: return map<T, sigmoid>;
    case Function::Gelu: return map<T, [](T a) { return a / 2 * std::erfc(-a / std::numbers::sqrt2); }>;
    case Function::GeluTanh: return map<T, gelu_tanh>;
    case Function::Silu: return map<T, [](T a) { return a * sigmoid(a); }>;
    case Function::HardSwish: return map<T, [](T a) { return a * std::clamp(a / 6 + 0.5, 0.0, 1.0); }>;
    case Function::Add: return map<T, [](T a, T b) { return a + b; }>;
    case Function::Sub: return map<T, [](T a, T b) { return a - b; }>;
    case Function::Mul: return map<T, [](T a, T b) { return a * b; }>;
    case Function::Div: return map<T, [](T a, T b) { return a / b; }>;
    case Function::Select: return select<uint64_t>;
    default: return library_function<T>(function);
  }
}

// Calls `visit` with a value of the C++ type that holds `dtype`, if there is one.
template <class Visit>
ElementKernel with_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::F32: return visit(float{});
    case DType::F64: return visit(double{});
    case DType::Bool:
    case DType::U8: return visit(uint8_t{});
    case DType::I8: return visit(int8_t{});
    case DType::U16: return visit(uint16_t{});
    case DType::I16: return visit(int16_t{});
    case DType::U32: return visit(uint32_t{});
    case DType::I32: return visit(int32_t{});
    case DType::U64: return visit(uint64_t{});
    case DType::I64: return visit(int64_t{});
    default: return nullptr;
  }
}

// A caller's true may be any byte but 0.
ElementKernel logical_function(Function function) {
  using T = uint8_t;
  switch (function) {
    case Function::Not: return map<T, [](T a) -> T { return a == 0; }>;
    case Function::And:
    case Function::Mul:
    case Function::Min: return map<T, [](T a, T b) -> T { return std::min(a, b) != 0; }>;
    case Function::Or:
    case Function::Add:
    case Function::Max: return map<T, [](T a, T b) -> T { return (a | b) != 0; }>;
    case Function::Xor:
    case Function::Sub: return map<T, [](T a, T b) -> T { return (a == 0) != (b == 0); }>;
    case Function::Equal: return map<T, [](T a, T b) -> T { return (a == 0) == (b == 0); }>;
    case Function::Less: return map<T, [](T a, T b) -> T { return T{a != 0} < T{b != 0}; }>;
    case Function::LessOrEqual: return map<T, [](T a, T b) -> T { return T{a != 0} <= T{b != 0}; }>;
    default: return integer_function<T>(function);
  }
}

ElementKernel find_function(Function function, DType arguments) {
  if (arguments == DType::Bool) return logical_function(function);
  return with_type(arguments, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      return integer_function<T>(function);
    } else if constexpr (std::is_same_v<T, double>) {
      return double_function(function);
    } else {
      return function == Function::Select ? select<uint32_t> : library_function<T>(function);
    }
  });
}

template <class From, class To>
To convert(From a) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(a)) return 0;
    if (a <= static_cast<From>(Limits::min())) return Limits::min();
    if (a >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(a);
}

// Going through float32 would round twice.
template <DType kTo>
uint16_t narrow_double(double a) {
  uint16_t bits = 0;
  store_real(kTo, &bits, 0, a);
  return bits;
}

ElementKernel find_conversion(DType from, DType to) {
  if (from == DType::F64 && to == DType::F16) return map<double, narrow_double<DType::F16>>;
  if (from == DType::F64 && to == DType::BF16) return map<double, narrow_double<DType::BF16>>;
  if (from == DType::U4 && to == DType::I8) return map<uint8_t, [](uint8_t a) -> int8_t { return a & 15; }>;
  if (from == DType::I4 && to == DType::I8)
    return map<uint8_t, [](uint8_t a) -> int8_t { return ((a & 15) ^ 8) - 8; }>;
  if (from == DType::Bool)
    return with_type(to, []<class To>(To) -> ElementKernel {
      return map<uint8_t, [](uint8_t a) -> To { return a != 0; }>;
    });
  return with_type(from, [&]<class From>(From) -> ElementKernel {
    if (to == DType::Bool) return map<From, [](From a) -> uint8_t { return a != 0; }>;
    return with_type(to, []<class To>(To) -> ElementKernel {
      if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
        return map<From, convert<From, std::make_unsigned_t<To>>>;  // The bits are the same.
      } else {
        return map<From, convert<From, To>>;
      }
    });
  });
}

}  // namespace

constinit const ElementKernels kBaselineElements = {find_function, find_conversion};

}  // namespace nybble::cpu
