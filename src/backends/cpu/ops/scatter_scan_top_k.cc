#include "backends/cpu/ops/scatter_scan_top_k.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/indices.h"
#include "backends/log_add_exp.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kScanColumns = 256;

template <class Make>
auto for_type(DType dtype, Make make) {
  if (dtype == DType::F32) return make(float{});
  if (dtype == DType::F64) return make(double{});
  return dtype == DType::I32 ? make(int32_t{}) : make(int64_t{});
}

// Long float sums keep their precision in it, and integers wrap.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

using CombineRow = void (*)(Combining, std::byte* row, const std::byte* update, int64_t bytes);

void replace_row(Combining /*combining*/, std::byte* row, const std::byte* update, int64_t bytes) {
  if (bytes == 4) return static_cast<void>(std::memcpy(row, update, 4));  // One element needs no call.
  if (bytes == 8) return static_cast<void>(std::memcpy(row, update, 8));
  std::copy_n(update, bytes, row);
}

template <class T>
void combine_row(Combining combining, std::byte* row, const std::byte* update, int64_t bytes) {
  auto with = [&](auto function) {
    auto* target = reinterpret_cast<T*>(row);
    std::transform(target, reinterpret_cast<T*>(row + bytes), reinterpret_cast<const T*>(update), target,
                   function);
  };
  if (combining == Combining::Add) with([](Wide<T> a, Wide<T> b) { return static_cast<T>(a + b); });
  if (combining == Combining::Mul) with([](Wide<T> a, Wide<T> b) { return static_cast<T>(a * b); });
  if (combining == Combining::Max) with([](T a, T b) { return std::isnan(b) ? b : std::max(a, b); });
  if (combining == Combining::Min) with([](T a, T b) { return std::isnan(b) ? b : std::min(a, b); });
}

template <class T>
void scan(const Call& call, Scanning scanning, int64_t outer, int64_t size, int64_t inner) {
  const bool product = scanning == Scanning::Product;
  const int64_t blocks = ceil_div(inner, kScanColumns);
  call.pool.for_each(outer * blocks, [&](int64_t task) {
    const int64_t column = task % blocks * kScanColumns;
    const int64_t width = std::min(kScanColumns, inner - column);
    Wide<T> totals[kScanColumns];
    std::fill_n(totals, width, product ? 1 : 0);
    for (int64_t k = 0, at = task / blocks * size * inner + column; k < size; ++k, at += inner) {
      for (int64_t i = 0; i < width; ++i) {
        const auto next = static_cast<Wide<T>>(call.operand<T>(0)[at + i]);
        if (std::is_floating_point_v<T> && scanning == Scanning::LogSumExp) {
          totals[i] = k == 0 ? next : log_add_exp(totals[i], next);
        } else {
          totals[i] = product ? totals[i] * next : totals[i] + next;
        }
        reinterpret_cast<T*>(call.output)[at + i] = static_cast<T>(totals[i]);
      }
    }
  });
}

template <class T>
void top_k(const Call& call, bool largest, int64_t rows, int64_t size, int64_t count) {
  call.pool.run(rows, [&](Tasks& tasks) {
    auto* order = reinterpret_cast<int64_t*>(call.scratch_for(tasks));
    while (const auto row = tasks.next()) {
      const T* values = call.operand<T>(0) + *row * size;
      auto is_below = [](T a, T b) { return !std::isnan(a) && !(a >= b); };
      auto is_better = [&](int64_t i, int64_t j) {
        if (is_below(values[j], values[i])) return largest;
        return is_below(values[i], values[j]) ? !largest : i < j;
      };
      std::iota(order, order + size, 0);
      std::partial_sort(order, order + count, order + size, is_better);
      std::copy_n(order, count, reinterpret_cast<int64_t*>(call.output) + *row * count);
    }
  });
}

}  // namespace

bool has_typed_loops(DType dtype) {
  return dtype == DType::F32 || dtype == DType::F64 || dtype == DType::I32 || dtype == DType::I64;
}

Binder compile_scatter(Compilation& context) {
  const Combining combining = context.node.as<Scatter>()->combining;
  const CombineRow combine =
      combining == Combining::Replace
          ? replace_row
          : for_type(context.dtype(0), []<class T>(T) -> CombineRow { return combine_row<T>; });
  return [=](const Step& step) -> Kernel {
    return {
        "scatter",
        [=, rows = step.output.shape[0], bytes = step.output.shape[1] * size_of(step.output.dtype),
         count = step.operands[1].shape[0], narrow = step.operands[1].dtype == DType::I32](const Call& call) {
          std::copy_n(call.operands[0], rows * bytes, call.output);
          for (int64_t i = 0; i < count; ++i) {
            const int64_t row = narrow ? call.operand<int32_t>(1)[i] : call.operand<int64_t>(1)[i];
            combine(combining, call.output + checked_index(row, rows) * bytes, call.operands[2] + i * bytes,
                    bytes);
          }
        }};
  };
}

Binder compile_scan(Compilation& context) {
  const auto run = for_type(context.dtype(0), []<class T>(T) { return &scan<T>; });
  return [run, op = *context.node.as<Scan>()](const Step& step) -> Kernel {
    const std::span<const int64_t> shape = step.output.shape;
    return {"scan", [run, op, outer = element_count(shape.first(op.axis)), size = shape[op.axis],
                     inner = element_count(shape.subspan(op.axis + 1))](const Call& call) {
              run(call, op.scanning, outer, size, inner);
            }};
  };
}

Binder compile_top_k(Compilation& context) {
  const auto run = for_type(context.dtype(0), []<class T>(T) { return &top_k<T>; });
  return [run, largest = context.node.as<TopK>()->largest](const Step& step) -> Kernel {
    const int64_t size = step.operands[0].shape.back();
    const int64_t count = step.output.shape.back();
    return {"top_k",
            [=, rows = element_count(step.output.shape) / count](const Call& call) {
              run(call, largest, rows, size, count);
            },
            size * size_of(DType::I64)};
  };
}

Binder compile_host_function(Compilation& context) {
  return [op = context.node.as<HostFunction>()](const Step& step) -> Kernel {
    return {"host_function", [op, step](const Call& call) {
              std::vector<Tensor> operands;
              for (const TensorRef& ref : step.operands)
                operands.emplace_back(ref.dtype, ref.shape, call.operands[operands.size()], nullptr);
              Tensor output(step.output.dtype, step.output.shape, call.output, nullptr);
              op->compute(operands, output);
            }};
  };
}

}  // namespace nybble::cpu
