// Copy, Concat, Append and Gather, which move bytes whatever their type.
#include <algorithm>
#include <numeric>

#include "backends/vulkan/operators.h"
#include "backends/vulkan/ops/expression.h"
#include "backends/vulkan/ops/prologue.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

// The widest piece, of the shaders' 1, 4 or 16 bytes, that divides `bytes`.
int64_t piece_for(int64_t bytes) { return bytes % 16 == 0 ? 16 : bytes % 4 == 0 ? 4 : 1; }

// A thread writes a piece, or a word of single bytes.
int64_t groups_for(const View& output, int64_t piece) {
  return ceil_div(output.range.size, std::max<int64_t>(piece, 4) * kPlainThreads);
}

DType unsigned_type(int64_t bytes) {
  return bytes == 1 ? DType::U8 : bytes == 2 ? DType::U16 : bytes == 4 ? DType::U32 : DType::U64;
}

// Takes a copy that swaps two long axes, whose plain form would read one element a cache line.
bool encode_transpose(View source, const View& output, Encoder& encoder) {
  constexpr int64_t kSide = 32;
  merge_axes({&source, 1});
  if (source.shape.size() == 2) {
    source.shape.insert(source.shape.begin(), 1);
    source.strides.insert(source.strides.begin(), 0);
  }
  const Shape& shape = source.shape;
  if (size_of(source.dtype) != 4 || shape.size() != 3 || source.strides[1] != 1 ||
      std::min(shape[1], shape[2]) < kSide / 2 ||
      std::max(source.range.size, output.range.size) > encoder.capabilities().largest_range) {
    return false;
  }
  encoder.dispatch({{Shader::Transpose, kPlainThreads},
                    shape[0] * ceil_div(shape[1], kSide) * ceil_div(shape[2], kSide),
                    {shape[0], shape[1], shape[2], source.first, source.strides[0], source.strides[2]},
                    {output.range, source.range}});
  return true;
}

void encode_narrowing_append(const Task& task, Encoder& encoder) {
  constexpr int64_t kLanes = 16;
  const View& fresh = task.operands[0];
  const int64_t count = fresh.size(0, 3);
  Dispatch dispatch{{Shader::AppendNarrow, kPlainThreads, {static_cast<int64_t>(task.output.dtype)}},
                    ceil_div(count * kLanes, kPlainThreads),
                    {},
                    {task.output.range, fresh.range, task.operands[1].range}};
  for (int64_t value : row_layout(fresh)) dispatch.parameters.add(value);
  for (int64_t value :
       {count, fresh.shape[1], fresh.shape[2], task.output.shape[2], fresh.shape[3], task.operands[1].first})
    dispatch.parameters.add(value);
  encoder.dispatch(std::move(dispatch));
}

}  // namespace

void encode_copy(const Task& task, Encoder& encoder) {
  if (!encoder.is_general() && encode_transpose(task.operands[0], task.output, encoder)) return;
  const DType bits = unsigned_type(size_of(task.output.dtype));
  encode_expression({{Opcode::Load, bits}}, task.operands, task.output, encoder);
}

void encode_concat(const Task& task, Encoder& encoder) {
  constexpr size_t kOperandsAtOnce = kBufferBindings - 1;
  const size_t axis = std::get<Concat>(task.op).axis;
  auto row_bytes = [&](const View& view) { return view.size(axis) * size_of(view.dtype); };
  int64_t common = 0;
  for (const View& operand : task.operands) common = std::gcd(common, row_bytes(operand));
  const int64_t piece = piece_for(encoder.is_general() ? size_of(task.output.dtype) : common);

  int64_t column = 0;
  for (size_t first = 0; first < task.operands.size(); first += kOperandsAtOnce) {
    Dispatch dispatch{{Shader::Concat, kPlainThreads, {piece}},
                      groups_for(task.output, piece),
                      {task.output.range.size / piece, row_bytes(task.output) / piece, column},
                      {task.output.range}};
    for (size_t i = first; i < first + kOperandsAtOnce; ++i) {
      if (i < task.operands.size()) {
        column += row_bytes(task.operands[i]) / piece;
        dispatch.buffers.push_back(task.operands[i].range);
      }
      dispatch.parameters.add(column);
    }
    encoder.dispatch(std::move(dispatch));
  }
}

void encode_append(const Task& task, Encoder& encoder) {
  if (encode_rotating_append(task, encoder)) return;
  if (task.operands[0].dtype != task.output.dtype) return encode_narrowing_append(task, encoder);
  const bool in_place = std::get<Append>(task.op).in_place;
  const View& fresh = task.operands[0];
  const View& kept = task.operands[1];
  const View& past = task.operands[2];
  const Shape& shape = task.output.shape;
  const int64_t size = size_of(fresh.dtype);

  Shape layouts;
  for (const View* source : {&fresh, &past}) {
    const Shape layout = row_layout(*source);
    layouts.insert(layouts.end(), layout.begin(), layout.end());
  }
  int64_t piece = std::gcd(16, shape[3] * size);
  for (int64_t value : layouts) piece = std::gcd(piece, value * size);
  const int64_t width = shape[3] * size / piece;
  const int64_t count = shape[0] * shape[1] * (in_place ? fresh.shape[2] : shape[2]) * width;
  Dispatch dispatch{{Shader::Append, kPlainThreads, {piece, in_place}},
                    std::max<int64_t>(ceil_div(count, kPlainThreads), 1),
                    {},
                    {task.output.range, fresh.range, kept.range, past.range}};
  for (int64_t value : layouts) dispatch.parameters.add(value * size / piece);
  for (int64_t value :
       {count, shape[1], fresh.shape[2], past.present() ? past.shape[2] : 0, shape[2], width, kept.first})
    dispatch.parameters.add(value);
  encoder.dispatch(std::move(dispatch));
}

void encode_gather(const Task& task, Encoder& encoder) {
  const View& data = task.operands[0];
  const View& indices = task.operands[1];
  const size_t axis = std::get<Gather>(task.op).axis;
  const int64_t slice_bytes = data.size(axis + 1) * size_of(data.dtype);
  const int64_t piece = piece_for(encoder.is_general() ? size_of(data.dtype) : slice_bytes);
  encoder.dispatch({{Shader::Gather, kPlainThreads, {piece, size_of(indices.dtype)}},
                    groups_for(task.output, piece),
                    {task.output.range.size / piece, slice_bytes / piece, indices.size(), data.shape[axis]},
                    {task.output.range, data.range, indices.range, encoder.index_check(data.shape[axis])},
                    0b1001});
  encoder.check->complaint = std::get<Gather>(task.op).complaint;
}

}  // namespace nybble::vulkan
