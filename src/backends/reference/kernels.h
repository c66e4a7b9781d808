// Plain loops in double and int64: the meaning of each operator.
#pragma once

#include <span>
#include <vector>

#include "ir/ops.h"
#include "ir/strided.h"

namespace nybble::reference {

struct Operand : Strided {
  DType dtype = DType::F32;
  const void* data = nullptr;
  bool present = false;

  std::vector<int64_t> offsets(int64_t begin, int64_t end) const;  // Of those elements, in row-major order.
  std::vector<double> reals() const;
  std::vector<int64_t> integers() const;
};

using Operands = std::span<const Operand>;

// Copy's operand is already viewed. Those that broadcast may be broadcast already, or not.
void compute(const Op& op, Operands operands, Tensor& output);

void compute(const Copy& op, Operands operands, Tensor& output);
void compute(const Concat& op, Operands operands, Tensor& output);
void compute(const Append& op, Operands operands, Tensor& output);
void compute(const Gather& op, Operands operands, Tensor& output);
void compute(const Scatter& op, Operands operands, Tensor& output);
void compute(const Scan& op, Operands operands, Tensor& output);
void compute(const TopK& op, Operands operands, Tensor& output);
void compute(const HostFunction& op, Operands operands, Tensor& output);
void compute(const Elementwise& op, Operands operands, Tensor& output);
void compute(const Reduce& op, Operands operands, Tensor& output);
void compute(const Pool& op, Operands operands, Tensor& output);
void compute(const Interpolate& op, Operands operands, Tensor& output);
void compute(const PoolArgMax& op, Operands operands, Tensor& output);
void compute(const RoiAlign& op, Operands operands, Tensor& output);
void compute(const Fourier& op, Operands operands, Tensor& output);
void compute(const Softmax& op, Operands operands, Tensor& output);
void compute(const Norm& op, Operands operands, Tensor& output);
void compute(const GroupNorm& op, Operands operands, Tensor& output);
void compute(const BatchNorm& op, Operands operands, Tensor& output);
void compute(const Attention& op, Operands operands, Tensor& output);
void compute(const LinearAttention& op, Operands operands, Tensor& output);
void compute(const Conv& op, Operands operands, Tensor& output);
void compute(const MatMul& op, Operands operands, Tensor& output);
void compute(const QuantizedMatMul& op, Operands operands, Tensor& output);
void compute(const Recurrence& op, Operands operands, Tensor& output);
void compute(const RoutedMatMul& op, Operands operands, Tensor& output);
void compute(const DynamicLevels& op, Operands operands, Tensor& output);
void compute(const Sample& op, Operands operands, Tensor& output);
void compute(const QuantizeLinear& op, Operands operands, Tensor& output);
void compute(const DequantizeLinear& op, Operands operands, Tensor& output);

// target[to] = opcode(target[to], source[from]), for arrays of one type.
void combine(Opcode opcode, Tensor& target, int64_t to, const void* source, int64_t from);
double apply_real(Opcode opcode, double a, double b = 0);
int64_t quantize(double x, double scale, double zero_point, DType dtype);

inline double to_stored(double y, const Quantization& q) {
  return static_cast<double>(quantize(static_cast<float>(y), q.scale, q.zero_point, q.dtype));
}
inline double to_real(double stored, const Quantization& q) {
  return static_cast<float>((stored - q.zero_point) * q.scale);
}

// The number of elements in the axes [begin, end).
inline int64_t span_of(const Shape& shape, size_t begin, size_t end = kMaxRank) {
  return element_count(std::span(shape).subspan(begin, std::min(end, shape.size()) - begin));
}

}  // namespace nybble::reference
