// Copy, Concat and Gather.
#include <algorithm>

#include "backends/cpu/operator.h"
#include "backends/cpu/strided_loops.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kTaskBytes = 16 << 10;

Kernel bind_strided_copy(const StridedLoops& loops, int64_t size) {
  const Tiling tiling(loops, kTaskBytes / size);
  return {"copy", [=](const Call& call) {
            call.pool.for_each(tiling.count(), [&](int64_t task) {
              const Tiling::Tile tile = tiling[task];
              const int64_t first = (tile.matrix * loops.rows() + tile.row) * loops.columns() + tile.column;
              copy_to_dense(part_of(call.operands[0], size, loops, 0, tile), size,
                            call.output + first * size);
            });
          }};
}

// The input is contiguous along `axis`, which becomes the rows of the tiles.
Kernel bind_transposition(StridedLoops loops, size_t axis, int64_t size, const LayoutKernels& kernels) {
  Shape output_strides = dense_strides(loops.sizes);
  for (Shape* list : {&loops.sizes, &loops.strides[0], &output_strides})
    std::swap((*list)[axis], list->end()[-2]);
  constexpr int64_t kSide = 64;
  const auto side = [&](int64_t total, int64_t other) {
    return round_up(even_part(total, kTaskBytes / size / std::min(other, kSide)), 16);
  };
  const int64_t rows = side(loops.rows(), loops.columns());
  const Tiling tiling(loops, rows, side(loops.columns(), std::min(rows, loops.rows())));
  return {"transpose", [=, &kernels](const Call& call) {
            call.pool.for_each(tiling.count(), [&](int64_t task) {
              const Tiling::Tile tile = tiling[task];
              const StridedMatrix input = part_of(call.operands[0], size, loops, 0, tile);
              const int64_t stride = output_strides.end()[-2];
              const int64_t first =
                  loops.matrix_offset(tile.matrix, output_strides) + tile.row * stride + tile.column;
              kernels.transpose(size, {input.first, input.column_stride, call.output + first * size, stride,
                                       tile.columns, tile.rows});
            });
          }};
}

int64_t bytes_from(const TensorRef& tensor, int axis) {
  return element_count(std::span(tensor.shape).subspan(axis)) * size_of(tensor.dtype);
}

// Calls copy(row, begin, end) on byte ranges that cover `rows` rows.
template <class CopyPart>
void for_each_part(ThreadPool& pool, int64_t rows, int64_t row_bytes, const CopyPart& copy) {
  const int64_t total = rows * row_bytes;
  pool.for_each(ceil_div(total, kTaskBytes), [&](int64_t task) {
    int64_t left = std::min(kTaskBytes, total - task * kTaskBytes);
    for (int64_t row = task * kTaskBytes / row_bytes, begin = task * kTaskBytes % row_bytes; left > 0;
         ++row) {
      const int64_t end = std::min(row_bytes, begin + left);
      copy(row, begin, end);
      left -= end - std::exchange(begin, 0);
    }
  });
}

template <class Index>
void gather(const Call& call, int64_t outer, int64_t size, int64_t count, int64_t bytes) {
  const auto* indices = call.operand<Index>(1);
  for (const int64_t index : std::span(indices, count)) {
    if (index < -size || index >= size)
      fail(ErrorKind::InvalidArgument, "index {} is out of range for an axis of size {}", index, size);
  }
  for_each_part(call.pool, outer * count, bytes, [&](int64_t row, int64_t begin, int64_t end) {
    const int64_t index = indices[row % count];
    const int64_t source = row / count * size + (index < 0 ? index + size : index);
    std::memcpy(call.output + row * bytes + begin, call.operands[0] + source * bytes + begin, end - begin);
  });
}

}  // namespace

Binder compile_copy(Compilation& context) {
  return [&kernels = context.isa.layout](const Step& step) {
    const StridedLoops loops(step.operands[0].shape, step.operands);
    const Shape& strides = loops.strides[0];
    const int64_t size = size_of(step.output.dtype);
    const auto contiguous = std::ranges::find(strides, 1);
    if (contiguous == strides.end() || strides.back() == 0 || strides.back() == 1)
      return bind_strided_copy(loops, size);
    return bind_transposition(loops, contiguous - strides.begin(), size, kernels);
  };
}

Binder compile_concat(Compilation& context) {
  return [axis = context.node.as<Concat>()->axis](const Step& step) -> Kernel {
    Shape starts = {0};  // Of each operand within a row of the output, and then the row's end.
    for (const TensorRef& operand : step.operands)
      starts.push_back(starts.back() + bytes_from(operand, axis));
    const int64_t rows = element_count(std::span(step.output.shape).first(axis));
    return {"concat", [=](const Call& call) {
              for_each_part(call.pool, rows, starts.back(), [&](int64_t row, int64_t begin, int64_t end) {
                for (size_t i = 0; begin < end; ++i) {
                  const int64_t count = std::min(end, starts[i + 1]) - begin;
                  if (count <= 0) continue;
                  std::memcpy(call.output + row * starts.back() + begin,
                              call.operands[i] + row * (starts[i + 1] - starts[i]) + begin - starts[i],
                              count);
                  begin += count;
                }
              });
            }};
  };
}

Binder compile_gather(Compilation& context) {
  return [axis = context.node.as<Gather>()->axis](const Step& step) -> Kernel {
    const TensorRef& data = step.operands[0];
    const TensorRef& indices = step.operands[1];
    return {"gather", [run = indices.dtype == DType::I32 ? gather<int32_t> : gather<int64_t>,
                       outer = element_count(std::span(data.shape).first(axis)), size = data.shape[axis],
                       count = element_count(indices.shape), bytes = bytes_from(data, axis + 1)](
                          const Call& call) { run(call, outer, size, count, bytes); }};
  };
}

}  // namespace nybble::cpu
