// Copy, Concat, Append and Gather.
#include <algorithm>
#include <bit>

#include "backends/cpu/operator.h"
#include "backends/cpu/ops/cache_rows.h"
#include "backends/cpu/ops/strided_loops.h"
#include "backends/indices.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kTaskBytes = 16 << 10;
constexpr int64_t kSmallBytes = 512;  // Finding so little takes about as long as copying it.

// A task takes many, and steps from each to the next along the third axis from the end.
Kernel bind_small_matrices(const StridedLoops& loops, int64_t size) {
  const int64_t bytes = loops.rows() * loops.columns() * size;
  const int64_t per_task = kTaskBytes / bytes;
  return {"copy", [=, matrices = loops.matrices()](const Call& call) {
            const int64_t depth = loops.sizes.end()[-3], step = loops.strides[0].end()[-3] * size;
            call.pool.for_each(ceil_div(matrices, per_task), [&](int64_t task) {
              const int64_t end = std::min(matrices, (task + 1) * per_task);
              for (int64_t i = task * per_task; i < end;) {
                StridedMatrix matrix =
                    part_of(call.operands[0], size, loops, 0, {i, 0, loops.rows(), 0, loops.columns()});
                for (const int64_t stop = std::min(end, round_up(i + 1, depth)); i < stop; ++i) {
                  copy_to_dense(matrix, size, call.output + i * bytes);
                  if (i + 1 < stop) matrix.first += step;
                }
              }
            });
          }};
}

Kernel bind_strided_copy(const StridedLoops& loops, int64_t size) {
  if (loops.sizes.size() > 2 && loops.rows() * loops.columns() * size <= kSmallBytes)
    return bind_small_matrices(loops, size);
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

template <int64_t kBytes>
void spread(const std::byte* input, int64_t rows, std::byte* output, int64_t stride) {
  for (int64_t r = 0; r < rows; ++r) std::memcpy(output + r * stride, input + r * kBytes, kBytes);
}

// Each operand in turn fills its columns of a band of rows, with copies of a fixed size where it can.
Kernel bind_narrow_concat(const Shape& starts, int64_t rows) {
  const int64_t stride = starts.back();
  const int64_t per_task = kTaskBytes / stride;
  return {"concat", [=](const Call& call) {
            call.pool.for_each(ceil_div(rows, per_task), [&](int64_t task) {
              const int64_t first = task * per_task, count = std::min(per_task, rows - first);
              for (size_t i = 0; i + 1 < starts.size(); ++i) {
                const int64_t bytes = starts[i + 1] - starts[i];
                const std::byte* input = call.operands[i] + first * bytes;
                std::byte* output = call.output + first * stride + starts[i];
                switch (bytes) {
                  case 0: break;
                  case 1: spread<1>(input, count, output, stride); break;
                  case 2: spread<2>(input, count, output, stride); break;
                  case 4: spread<4>(input, count, output, stride); break;
                  case 8: spread<8>(input, count, output, stride); break;
                  case 16: spread<16>(input, count, output, stride); break;
                  default:
                    for (int64_t r = 0; r < count; ++r)
                      std::memcpy(output + r * stride, input + r * bytes, bytes);
                }
              }
            });
          }};
}

// For rows of one word or one pixel, which a call of memcpy each would dwarf.
template <int64_t kBytes, class Index>
void gather_words(const Call& call, int64_t outer, int64_t size, int64_t count) {
  constexpr int64_t kUnit = std::bit_ceil<uint64_t>(kBytes);  // It divides a task.
  for_each_part(call.pool, outer, count * kUnit, [&](int64_t row, int64_t begin, int64_t end) {
    const auto* indices = call.operand<Index>(1);
    const std::byte* source = call.operands[0] + row * size * kBytes;
    std::byte* target = call.output + row * count * kBytes;
    for (int64_t i = begin / kUnit; i < end / kUnit; ++i) {
      const int64_t index = indices[i];
      std::memcpy(target + i * kBytes, source + (index < 0 ? index + size : index) * kBytes, kBytes);
    }
  });
}

template <class Index>
void gather(const Call& call, int64_t outer, int64_t size, int64_t count, int64_t bytes,
            const char* complaint) {
  const auto* indices = call.operand<Index>(1);
  for (const int64_t index : std::span(indices, count)) checked_index(index, size, complaint);
  if (bytes == 1) return gather_words<1, Index>(call, outer, size, count);
  if (bytes == 2) return gather_words<2, Index>(call, outer, size, count);
  if (bytes == 3) return gather_words<3, Index>(call, outer, size, count);
  if (bytes == 4) return gather_words<4, Index>(call, outer, size, count);
  if (bytes == 8) return gather_words<8, Index>(call, outer, size, count);
  if (bytes == 12) return gather_words<12, Index>(call, outer, size, count);
  for_each_part(call.pool, outer * count, bytes, [&](int64_t row, int64_t begin, int64_t end) {
    const int64_t index = indices[row % count];
    const int64_t source = row / count * size + (index < 0 ? index + size : index);
    std::memcpy(call.output + row * bytes + begin, call.operands[0] + source * bytes + begin, end - begin);
  });
}

}  // namespace

Kernel bind_copy(const Step& step, const LayoutKernels& kernels) {
  const StridedLoops loops(step.operands[0].shape, step.operands);
  const Shape& strides = loops.strides[0];
  const int64_t size = size_of(step.output.dtype);
  const auto contiguous = std::ranges::find(strides, 1);
  if (contiguous == strides.end() || strides.back() == 0 || strides.back() == 1)
    return bind_strided_copy(loops, size);
  return bind_transposition(loops, contiguous - strides.begin(), size, kernels);
}

Binder compile_copy(Compilation& context) {
  return [&kernels = context.isa.layout](const Step& step) { return bind_copy(step, kernels); };
}

Binder compile_concat(Compilation& context) {
  return [axis = context.node.as<Concat>()->axis](const Step& step) -> Kernel {
    Shape starts = {0};  // Of each operand within a row of the output, and then the row's end.
    for (const TensorRef& operand : step.operands)
      starts.push_back(starts.back() + bytes_from(operand, axis));
    const int64_t rows = element_count(std::span(step.output.shape).first(axis));
    if (starts.back() <= kSmallBytes) return bind_narrow_concat(starts, rows);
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

Binder compile_append(Compilation& context) {
  return [in_place = context.node.as<Append>()->in_place,
          cache = CacheRows(context.isa, context.node.type.dtype)](const Step& step) -> Kernel {
    const bool converts = step.operands[0].dtype != step.output.dtype;
    const int64_t heads = step.output.shape[1];
    const int64_t matrices = step.output.shape[0] * heads;
    const int64_t length = step.output.shape[2];
    const int64_t size = size_of(step.output.dtype);
    const int64_t row_bytes = bytes_from(step.output, 3);
    const int64_t rows = in_place ? step.operands[0].shape[2] : length;  // To be written, of each matrix.
    const int64_t per_task = ceil_div(kTaskBytes, row_bytes);
    const int64_t parts = ceil_div(rows, per_task);
    return {"append", [=, operands = step.operands](const Call& call) {
              call.pool.for_each(matrices * parts, [&](int64_t task) {
                const int64_t matrix = task / parts;
                const int64_t sequence = matrix / heads;
                const int64_t kept = std::max(call.operand<int32_t>(1)[sequence], 0);
                const int64_t skipped = in_place ? kept : 0;
                const int64_t first = task % parts * per_task;
                const int64_t end = std::min(skipped + std::min(rows, first + per_task), length);
                for (int64_t row = skipped + first; row < end; ++row) {
                  const int slot = row < kept ? 2 : 0;
                  const TensorRef& source = operands[slot];
                  const int64_t position = row < kept ? row : row - kept;
                  std::byte* target = call.output + (matrix * length + row) * row_bytes;
                  if (!source.present() || position >= source.shape[2]) {
                    std::memset(target, 0, row_bytes);
                    continue;
                  }
                  const int64_t offset = sequence * source.strides[0] + matrix % heads * source.strides[1] +
                                         position * source.strides[2];
                  converts ? cache.narrow(call.operand<float>(slot) + offset, source.shape[3], target)
                           : static_cast<void>(
                                 std::memcpy(target, call.operands[slot] + offset * size, row_bytes));
                }
              });
            }};
  };
}

Binder compile_gather(Compilation& context) {
  return [axis = context.node.as<Gather>()->axis,
          complaint = context.node.as<Gather>()->complaint](const Step& step) -> Kernel {
    const TensorRef& data = step.operands[0];
    const TensorRef& indices = step.operands[1];
    return {"gather", [complaint, run = indices.dtype == DType::I32 ? gather<int32_t> : gather<int64_t>,
                       outer = element_count(std::span(data.shape).first(axis)), size = data.shape[axis],
                       count = element_count(indices.shape), bytes = bytes_from(data, axis + 1)](
                          const Call& call) { run(call, outer, size, count, bytes, complaint); }};
  };
}

}  // namespace nybble::cpu
