// Scan, TopK, Scatter and Sample.
#include <algorithm>

#include "backends/vulkan/operators.h"
#include "backends/vulkan/ops/expression.h"

namespace nybble::vulkan {
namespace {

// Of `x`, as [outer, length, inner].
void scan_lines(Scanning scanning, const View& x, const Range& output, Encoder& encoder) {
  constexpr int64_t kPartLength = 32, kLongestPart = 1024;
  const int64_t outer = x.shape[0], length = x.shape[1], inner = x.shape[2];
  const bool has_enough_lines = outer * inner >= encoder.capabilities().cores * 512;
  const int64_t part_length = has_enough_lines || length <= 2 * kPartLength ? kLongestPart : kPartLength;
  const int64_t parts = ceil_div(length, part_length), count = outer * parts * inner;
  auto pass = [&](const Range& target, const Range& totals, bool gives_totals) {
    encoder.dispatch(
        {{Shader::Scan, kPlainThreads, {static_cast<int64_t>(x.dtype), static_cast<int64_t>(scanning)}},
         ceil_div(count, kPlainThreads),
         {count, length, inner, part_length, parts, gives_totals},
         {target, x.range, totals}});
  };
  if (parts == 1) return pass(output, {}, false);
  const View totals = encoder.scratch(x.dtype, {outer, parts, inner});
  const Range running = encoder.scratch(x.dtype, totals.shape).range;
  pass(totals.range, {}, true);
  scan_lines(scanning, totals, running, encoder);
  pass(output, running, false);
}

// The positions of the best in each row of `x`. They are uint32 or int64, as `output` is.
void sort_rows(const View& x, bool largest, const View& output, Encoder& encoder) {
  const int64_t length = x.shape.back(), count = output.shape.back(), rows = output.size() / count;
  std::array<Range, 2> runs;
  for (int64_t span = 1, round = 0;; ++round) {
    const int64_t ways = span == 1 ? 64 : 4;
    const bool is_last = span * ways >= length;
    // No later round has more entries than this one, but for the room of one more run.
    Range& target = runs[round % 2];
    if (!is_last && !target.buffer)
      target = encoder
                   .scratch(DType::U32,
                            {rows, ceil_div(length, span * ways) * std::min(span * ways, count) + count})
                   .range;
    encoder.dispatch({{Shader::TopK, kPlainThreads, {static_cast<int64_t>(x.dtype), largest}},
                      ceil_div(rows * ceil_div(length, span) * std::min(span, count), kPlainThreads),
                      {rows, length, count, span, ways, is_last && output.dtype == DType::I64},
                      {is_last ? output.range : target, x.range, runs[1 - round % 2]}});
    if (is_last) return;
    span *= ways;
  }
}

}  // namespace

void encode_scan(const Task& task, Encoder& encoder) {
  const auto& op = std::get<Scan>(task.op);
  const View& x = task.operands[0];
  scan_lines(op.scanning,
             View::dense(x.range, x.dtype, {x.size(0, op.axis), x.shape[op.axis], x.size(op.axis + 1)}),
             task.output.range, encoder);
}

void encode_top_k(const Task& task, Encoder& encoder) {
  sort_rows(task.operands[0], std::get<TopK>(task.op).largest, task.output, encoder);
}

void encode_scatter(const Task& task, Encoder& encoder) {
  const Combining combining = std::get<Scatter>(task.op).combining;
  const View& indices = task.operands[1];
  const int64_t size = task.output.shape[0], width = task.output.shape[1];
  encode_copy({task.op, {task.operands[0]}, task.output}, encoder);
  // One thread may meet all the updates of a batch, and a software driver ends a longer loop early.
  const int64_t batch =
      encoder.capabilities().software && combining != Combining::Replace ? 1 << 15 : 1 << 20;
  for (int64_t first = 0, scratch_start = encoder.scratch_bytes, scratch_end = 0; first < indices.size();
       first += batch) {
    const int64_t count = std::min(batch, indices.size() - first);
    encoder.scratch_bytes = scratch_start;
    const View rows = encoder.scratch(DType::U32, {count}), order = encoder.scratch(DType::U32, {count});
    encoder.dispatch({{Shader::ScatterRows, kPlainThreads, {size_of(indices.dtype)}},
                      ceil_div(count, kPlainThreads),
                      {first, count, size},
                      {rows.range, indices.range, encoder.index_check(size)},
                      0b101});
    sort_rows(rows, false, order, encoder);
    encoder.dispatch({{Shader::Scatter,
                       kPlainThreads,
                       {static_cast<int64_t>(task.output.dtype), static_cast<int64_t>(combining)}},
                      ceil_div(count * width, kPlainThreads),
                      {first, count, size, width},
                      {task.output.range, task.operands[2].range, rows.range, order.range}});
    encoder.scratch_bytes = scratch_end = std::max(scratch_end, encoder.scratch_bytes);
  }
}

void encode_sample(const Task& task, Encoder& encoder) {
  const int64_t rows = task.output.size(), size = task.operands[0].shape[1];
  const int64_t threads = encoder.capabilities().threads;
  const Range candidates = encoder.scratch(DType::U64, {rows, round_up(size, threads)}).range;
  encoder.dispatch({{Shader::Sample, threads},
                    rows,
                    {size, task.operands[2].shape[1]},
                    {task.output.range, task.operands[0].range, task.operands[1].range,
                     task.operands[2].range, candidates},
                    0b10001});
}

}  // namespace nybble::vulkan
