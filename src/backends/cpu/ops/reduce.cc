#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/operator.h"
#include "backends/cpu/ops/element_program.h"
#include "backends/cpu/ops/levels.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kColumns = 256;  // Results that one task keeps at once.
constexpr int64_t kTaskElements = 8192;
constexpr int64_t kShortRow = 12;
constexpr int64_t kMostParts = 8;

// The input as [outer, length, inner], of which the middle axis is reduced.
struct Extents {
  int64_t outer, length, inner;

  // Calls reduce(first input, first output, columns).
  template <class Reduce>
  void for_each_band(ThreadPool& pool, const Reduce& reduce) const {
    const int64_t bands = ceil_div(inner, kColumns);
    const int64_t per_task =
        ceil_div(kTaskElements, std::max<int64_t>(length * std::min(inner, kColumns), 1));
    pool.for_each(ceil_div(outer * bands, per_task), [&](int64_t task) {
      for (int64_t i = task * per_task; i < std::min(outer * bands, (task + 1) * per_task); ++i) {
        const int64_t column = i % bands * kColumns;
        reduce(i / bands * length * inner + column, i / bands * inner + column,
               std::min(kColumns, inner - column));
      }
    });
  }
};

Reducer reducer_for(const Reduce& op, const ReductionKernels& kernels) {
  const auto& [sum, max, min] = op.conversions.input ? kernels.of_levels : kernels.of_floats;
  return op.reduction == Reduction::Max ? max : op.reduction == Reduction::Min ? min : sum;
}

Kernel bind_vectorised(const Extents& extents, const Reduce& op, const ReductionKernels& kernels) {
  const Reducer reducer = reducer_for(op, kernels);
  const double divisor = op.reduction == Reduction::Mean ? extents.length : 1;
  const int64_t input_size = op.conversions.input ? 1 : sizeof(float);
  const Levels read = levels_of(op.conversions.input), written = levels_of(op.conversions.output);
  return {"reduce", [=, &kernels](const Call& call) {
            extents.for_each_band(call.pool, [&](int64_t from, int64_t to, int64_t columns) {
              std::array<double, kColumns> totals;
              const std::byte* input = call.operands[0] + from * input_size;
              if (extents.inner == 1) {
                totals[0] = reducer.row(input, read, extents.length);
              } else {
                reducer.columns(input, read, extents.length, extents.inner, columns, totals.data());
              }
              std::array<float, kColumns> reals;
              float* results =
                  op.conversions.output ? reals.data() : reinterpret_cast<float*>(call.output) + to;
              for (int64_t c = 0; c < columns; ++c) results[c] = totals[c] / divisor;
              if (op.conversions.output)
                kernels.quantize(results, columns, written, reinterpret_cast<uint8_t*>(call.output) + to);
            });
          }};
}

// For few results, as in pooling a whole image. Each thread sums rows of its own, which it most likely wrote.
Kernel bind_split_sum(const Extents& extents, const Reduce& op, const ReductionKernels& kernels) {
  const double divisor = op.reduction == Reduction::Mean ? extents.length : 1;
  const int64_t outer = extents.outer, length = extents.length, inner = extents.inner;
  const int64_t parts = std::min<int64_t>(length / kShortRow, kMostParts);
  auto run = [=, sum = kernels.of_floats.sum](const Call& call) {
    auto* totals = reinterpret_cast<double*>(call.shared_scratch);
    call.pool.for_each(outer * parts, [&](int64_t task) {
      const int64_t first = length * task / parts, rows = length * (task + 1) / parts - first;
      for (int64_t column = 0; column < inner; column += kColumns) {
        sum.columns(call.operand<float>(0) + first * inner + column, {}, rows, inner,
                    std::min(kColumns, inner - column), totals + task * round_up(inner, kColumns) + column);
      }
    });
    for (int64_t i = 0; i < outer; ++i) {
      double* whole = totals + i * parts * round_up(inner, kColumns);
      for (int64_t part = 1; part < parts; ++part)
        std::transform(whole, whole + inner, whole + part * round_up(inner, kColumns), whole, std::plus());
      std::transform(whole, whole + inner, reinterpret_cast<float*>(call.output) + i * inner,
                     [&](double total) { return total / divisor; });
    }
  };
  return {"reduce", run, 0, outer * parts * round_up(inner, kColumns) * int64_t{sizeof(double)}};
}

// A band of them is transposed, so that each lane has a row.
Kernel bind_short_rows(const Extents& extents, const Reduce& op, const InstructionSet& isa) {
  const Reducer reducer = reducer_for(op, isa.reductions);
  const double divisor = op.reduction == Reduction::Mean ? extents.length : 1;
  return {"reduce", [=, &isa](const Call& call) {
            call.pool.for_each(ceil_div(extents.outer, kColumns), [&](int64_t band) {
              const int64_t first = band * kColumns, count = std::min(kColumns, extents.outer - first);
              std::array<float, kShortRow * kColumns> turned;
              std::array<double, kColumns> totals;
              isa.layout.transpose(sizeof(float),
                                   {call.operand<float>(0) + first * extents.length, extents.length,
                                    turned.data(), kColumns, count, extents.length});
              reducer.columns(turned.data(), {}, extents.length, kColumns, count, totals.data());
              float* results = reinterpret_cast<float*>(call.output) + first;
              for (int64_t i = 0; i < count; ++i) results[i] = totals[i] / divisor;
            });
          }};
}

Kernel bind_finder(const Extents& extents, PositionFinder find) {
  return {"reduce", [=](const Call& call) {
            extents.for_each_band(call.pool, [&](int64_t from, int64_t to, int64_t columns) {
              find(call.operand<float>(0) + from, extents.length, extents.inner, columns,
                   reinterpret_cast<int64_t*>(call.output) + to);
            });
          }};
}

// Converts up to kColumns elements.
class Converter {
 public:
  Converter(const InstructionSet& isa, DType from, DType to) {
    for (DType next : conversion_path(from, to))
      kernels_.push_back(isa.conversion(std::exchange(from, next), next));
    if (kernels_.empty()) kernels_.push_back(isa.conversion(to, to));
  }

  void operator()(const void* input, void* output, int64_t count) const {
    std::array<float, kColumns> between;
    for (const ElementKernel& kernel : kernels_) {
      void* result = &kernel == &kernels_.back() ? output : between.data();
      kernel(input, nullptr, nullptr, result, count);
      input = result;
    }
  }

 private:
  std::vector<ElementKernel> kernels_;
};

// Any reduction of any type, by way of T: double, int64 or uint64.
template <class T>
class WideReduction {
 public:
  WideReduction(const Extents& extents, Reduction reduction, DType wide, const Step& step,
                const InstructionSet& isa)
      : extents_(extents),
        reduction_(reduction),
        widen_(isa, step.operands[0].dtype, wide),
        narrow_(isa, wide, step.output.dtype),
        input_size_(size_of(step.operands[0].dtype)),
        output_size_(size_of(step.output.dtype)),
        identity_(identity_of(step.operands[0].dtype)) {}

  void operator()(const Call& call) const {
    extents_.for_each_band(call.pool, [&](int64_t from, int64_t to, int64_t columns) {
      std::array<T, kColumns> results, positions, values;
      std::fill_n(results.begin(), columns, identity_);
      std::fill_n(positions.begin(), columns, 0);
      const int64_t rows_at_once = extents_.inner == columns ? kColumns / columns : 1;
      for (int64_t row = 0; row < extents_.length; row += rows_at_once) {
        const int64_t rows = std::min(rows_at_once, extents_.length - row);
        widen_(call.operands[0] + (from + row * extents_.inner) * input_size_, values.data(), rows * columns);
        for (int64_t c = 0; c < columns; ++c) fold(&values[c], rows, columns, row, results[c], positions[c]);
      }
      if (reduction_ == Reduction::Mean && (extents_.length > 0 || !std::is_integral_v<T>)) {
        for (int64_t c = 0; c < columns; ++c) results[c] /= static_cast<T>(extents_.length);
      }
      const bool finds = reduction_ == Reduction::ArgMax || reduction_ == Reduction::ArgMin;
      narrow_((finds ? positions : results).data(), call.output + to * output_size_, columns);
    });
  }

 private:
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

  bool seeks_largest() const { return reduction_ == Reduction::Max || reduction_ == Reduction::ArgMax; }

  T identity_of(DType dtype) const {
    if (reduction_ == Reduction::Sum || reduction_ == Reduction::Mean) return 0;
    if (reduction_ == Reduction::Product) return 1;
    if constexpr (std::is_same_v<T, int64_t>) return seeks_largest() ? lowest_of(dtype) : highest_of(dtype);
    if constexpr (std::is_same_v<T, uint64_t>) return seeks_largest() ? 0 : std::numeric_limits<T>::max();
    if constexpr (std::is_same_v<T, double>) return seeks_largest() ? -HUGE_VAL : HUGE_VAL;
  }

  void fold(const T* values, int64_t count, int64_t stride, int64_t first, T& result, T& position) const {
    if (reduction_ == Reduction::Sum || reduction_ == Reduction::Mean) {
      Wrapping sum = 0;
      for (int64_t i = 0; i < count; ++i) sum += values[i * stride];
      result = sum + result;
    } else if (reduction_ == Reduction::Product) {
      for (int64_t i = 0; i < count; ++i) result = static_cast<Wrapping>(result) * values[i * stride];
    } else {
      const bool largest = seeks_largest();
      for (int64_t i = 0; i < count; ++i) {
        const T value = values[i * stride];
        if ((largest ? value <= result : value >= result) || std::isnan(result)) continue;
        result = value;
        position = first + i;
      }
    }
  }

  Extents extents_;
  Reduction reduction_;
  Converter widen_, narrow_;
  int64_t input_size_, output_size_;
  T identity_;
};

}  // namespace

Binder compile_reduce(Compilation& context) {
  return [op = *context.node.as<Reduce>(), &isa = context.isa](const Step& step) -> Kernel {
    const std::span shape(step.operands[0].shape);
    const Extents extents{element_count(shape.first(op.begin)),
                          element_count(shape.subspan(op.begin, op.end - op.begin)),
                          element_count(shape.subspan(op.end))};
    const DType dtype = step.operands[0].dtype;
    const bool is_vectorised = dtype == DType::F32 && conversions_of(*step.op) != nullptr;
    if (is_vectorised && !op.conversions.output && extents.inner == 1 && extents.length <= kShortRow)
      return bind_short_rows(extents, op, isa);
    const bool sums = op.reduction == Reduction::Sum || op.reduction == Reduction::Mean;
    if (is_vectorised && sums && !op.conversions.output && extents.outer < kMostParts && extents.inner > 1 &&
        extents.inner <= kMostParts * kColumns && extents.length >= 2 * kShortRow)
      return bind_split_sum(extents, op, isa.reductions);
    if (is_vectorised || op.conversions.input) return bind_vectorised(extents, op, isa.reductions);
    const bool finds = op.reduction == Reduction::ArgMax || op.reduction == Reduction::ArgMin;
    if (finds && dtype == DType::F32 && extents.length > 0 && extents.length <= INT32_MAX) {
      return bind_finder(extents,
                         op.reduction == Reduction::ArgMax ? isa.reductions.arg_max : isa.reductions.arg_min);
    }
    if (is_float(dtype))
      return {"reduce_wide", WideReduction<double>(extents, op.reduction, DType::F64, step, isa)};
    if (dtype == DType::U64)
      return {"reduce_wide", WideReduction<uint64_t>(extents, op.reduction, dtype, step, isa)};
    return {"reduce_wide", WideReduction<int64_t>(extents, op.reduction, DType::I64, step, isa)};
  };
}

}  // namespace nybble::cpu
