#include "backends/vulkan/ops/expression.h"

#include <algorithm>

#include "backends/vulkan/operators.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

struct Interval {
  int64_t low = 0;
  int64_t high = 0;
};

// The offsets from `first` of the elements numbered `begin` to `last`, counting from `axis` on.
Interval offsets_of(const View& view, size_t axis, int64_t begin, int64_t last) {
  if (axis == view.shape.size()) return {};
  const int64_t inner = view.size(axis + 1);
  const int64_t top = begin / inner;
  const int64_t bottom = last / inner;
  auto rows = [&](int64_t from, int64_t to, int64_t inner_begin, int64_t inner_last) {
    const Interval within = offsets_of(view, axis + 1, inner_begin, inner_last);
    const int64_t stride = view.strides[axis];
    return Interval{within.low + std::min(from * stride, to * stride),
                    within.high + std::max(from * stride, to * stride)};
  };
  auto hull = [](Interval a, Interval b) {
    return Interval{std::min(a.low, b.low), std::max(a.high, b.high)};
  };
  if (top == bottom || (begin % inner == 0 && last % inner == inner - 1)) {
    return rows(top, bottom, begin % inner, last % inner);
  }
  const Interval ends = hull(rows(top, top, begin % inner, inner - 1), rows(bottom, bottom, 0, last % inner));
  return bottom - top > 1 ? hull(ends, rows(top + 1, bottom - 1, 0, inner - 1)) : ends;
}

// Whether four neighbouring outputs always read four aligned neighbours, or a single element.
bool reads_as_vectors(const View& view) {
  if (view.shape.size() > 1 && view.shape.back() % 4 != 0) return false;
  if (view.strides.back() == 0) return true;
  return view.strides.back() == 1 && view.first % 4 == 0 &&
         std::all_of(view.strides.begin(), view.strides.end() - 1,
                     [](int64_t stride) { return stride % 4 == 0; });
}

// The format is described in elementwise.comp.
int64_t code_of(const Expression& expression, const Instruction& instruction) {
  std::array<int64_t, 5> fields = {0, 0, 0, static_cast<int64_t>(instruction.dtype), 0};
  std::copy_n(instruction.arguments.begin(), arity_of(instruction.opcode), fields.begin());
  fields[4] = static_cast<int64_t>(expression[fields[0]].dtype);
  if (instruction.opcode == Opcode::Load) fields[0] = instruction.integer;
  auto code = static_cast<int64_t>(instruction.opcode);
  for (size_t i = 0; i < fields.size(); ++i) code |= fields[i] << (7 + 5 * i);
  return code;
}

PipelineKey pipeline_for(const Expression& expression, std::span<const View> operands, int64_t rank,
                         const Encoder& encoder) {
  constexpr size_t kSurelyUnrolled = 7;
  const bool spells_out =
      encoder.capabilities().profile.limits_unrolling && expression.size() > kSurelyUnrolled;
  const bool vector = !encoder.is_general() && std::ranges::all_of(operands, reads_as_vectors);
  int64_t sizes = 0;
  int64_t broadcast = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    sizes |= size_of(operands[i].dtype) << (4 * i);
    if (vector && operands[i].strides.back() == 0) broadcast |= 1 << i;
  }
  int64_t opcodes = 0;
  bool wide = false;
  for (const Instruction& instruction : expression) {
    opcodes |= int64_t{1} << static_cast<int>(instruction.opcode);
    wide |= size_of(instruction.dtype) == 8;
  }
  PipelineKey key{spells_out ? Shader::ElementwiseSpelledOut : Shader::Elementwise,
                  kPlainThreads,
                  {rank, std::ssize(operands), sizes, vector, broadcast, std::ssize(expression), opcodes,
                   opcodes >> 32, wide}};
  for (const Instruction& instruction : expression) key.constants.push_back(code_of(expression, instruction));
  return key;
}

uint64_t literal_bits(const Instruction& instruction) {
  if (instruction.opcode != Opcode::Literal) return 0;
  uint64_t cell = 0;
  if (is_float(instruction.dtype)) {
    store_real(instruction.dtype, &cell, 0, instruction.real);
    return std::bit_cast<uint32_t>(static_cast<float>(load_real(instruction.dtype, &cell, 0)));
  }
  store_integer(instruction.dtype, &cell, 0, instruction.integer);
  return load_integer(instruction.dtype, &cell, 0);
}

std::vector<uint32_t> table_for(const Expression& expression, std::span<const View> operands,
                                const Shape& shape) {
  std::vector<uint32_t> words;
  for (const Instruction& instruction : expression) {
    const uint64_t bits = literal_bits(instruction);
    words.insert(words.end(), {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)});
  }
  for (size_t axis = shape.size(); axis-- > 0;) {
    words.push_back(shape[axis]);
    for (const View& operand : operands) words.push_back(operand.strides[axis]);
  }
  return words;
}

// Encodes the outputs [begin, end), binding only what they touch, in halves if that is too much.
void encode_part(const Dispatch& whole, std::span<const View> operands, const View& output, int64_t begin,
                 int64_t end, Encoder& encoder) {
  Dispatch part = whole;
  part.groups = ceil_div(end - begin, 4 * kPlainThreads);
  part.parameters = {begin, end - begin};
  part.buffers[0] = output.range.part(begin * size_of(output.dtype), (end - begin) * size_of(output.dtype));
  for (const View& operand : operands) {
    const auto [low, high] = offsets_of(operand, 0, begin, end - 1);
    const int64_t element = size_of(operand.dtype);
    const int64_t start = (operand.first + low) * element / kAlignment * kAlignment;
    part.buffers.push_back(operand.range.part(start, (operand.first + high + 1) * element - start));
    part.parameters.add(operand.first - start / element);
  }
  const int64_t largest = std::ranges::max(part.buffers, {}, &Range::size).size;
  if (largest <= encoder.capabilities().largest_range || end - begin <= kAlignment) {
    return encoder.dispatch(std::move(part));
  }
  const int64_t middle = begin + round_up((end - begin) / 2, kAlignment);
  encode_part(whole, operands, output, begin, middle, encoder);
  encode_part(whole, operands, output, middle, end, encoder);
}

}  // namespace

void merge_axes(std::span<View> views) {
  const Shape shape = views[0].shape;
  std::vector<Strided> merged(views.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    bool joins = !merged[0].shape.empty();
    for (size_t i = 0; joins && i < views.size(); ++i) {
      joins = merged[i].strides.back() == views[i].strides[axis] * shape[axis];
    }
    for (size_t i = 0; i < views.size(); ++i) {
      if (!joins) merged[i].shape.push_back(1), merged[i].strides.push_back(0);
      merged[i].shape.back() *= shape[axis];
      merged[i].strides.back() = views[i].strides[axis];
    }
  }
  for (size_t i = 0; i < views.size(); ++i) {
    const bool single = merged[i].shape.empty();
    views[i].shape = single ? Shape{1} : merged[i].shape;
    views[i].strides = single ? Shape{0} : merged[i].strides;
  }
}

void encode_expression(const Expression& expression, std::vector<View> operands, const View& output,
                       Encoder& encoder) {
  const int64_t count = output.size();
  if (count == 0) return;
  if (count > UINT32_MAX) fail(ErrorKind::Unsupported, "{} elements are too many for a Vulkan shader", count);
  operands.push_back(output);
  if (!encoder.is_general() || output.shape.empty()) merge_axes(operands);
  const Shape shape = operands.back().shape;
  operands.pop_back();
  const Dispatch whole{.pipeline = pipeline_for(expression, operands, std::ssize(shape), encoder),
                       .buffers = {{}, encoder.table(table_for(expression, operands, shape))}};
  encode_part(whole, operands, output, 0, count, encoder);
}

void encode_cast(const View& source, const View& destination, Encoder& encoder) {
  encode_expression({{Opcode::Load, source.dtype}, {Opcode::Cast, destination.dtype}}, {source}, destination,
                    encoder);
}

void encode_elementwise(const Task& task, Encoder& encoder) {
  encode_expression(std::get<Elementwise>(task.op).expression, task.operands, task.output, encoder);
}

}  // namespace nybble::vulkan
