#include "ir/strided.h"

#include "base/arithmetic.h"

namespace nybble {

bool Strided::is_contiguous() const {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

Strided Strided::viewed(const Copy& copy, DimEvaluator& sizes) const {
  Strided result{.first = first};
  for (const Copy::Axis& axis : copy.axes) result.shape.push_back(sizes(axis.size));
  if (element_count(result.shape) == 0) return dense(result.shape);
  for (const Copy::Axis& axis : copy.axes) {
    const int64_t size = result.shape[result.strides.size()];
    const int64_t start = sizes(axis.start);
    const int64_t step = sizes(axis.step);
    for (int64_t index : {start, checked_add(start, checked_multiply(size - 1, step))}) {
      if (index < 0 || index >= shape[axis.source]) {
        fail(ErrorKind::InvalidArgument, "position {} is outside an axis of size {}", index,
             shape[axis.source]);
      }
    }
    result.first += start * strides[axis.source];
    result.strides.push_back(size == 1 ? 1 : step * strides[axis.source]);
  }
  return result;
}

Strided Strided::broadcast_to(const Shape& full) const {
  Strided result{full, strides, first};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) result.strides[axis] = 0;
  }
  return result;
}

}  // namespace nybble
