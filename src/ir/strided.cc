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

std::optional<Strided> Strided::reshaped(const Shape& other) const {
  Strided result{other, dense_strides(other), first};
  if (is_contiguous() || element_count(shape) == 0) return result;
  // From the innermost axis, each new axis takes its share of a run of evenly spaced elements.
  size_t next = shape.size();
  int64_t run = 1;
  int64_t stride = 1;
  for (size_t axis = other.size(); axis-- > 0;) {
    while (run % other[axis] != 0) {
      if (shape[--next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return {};
      run *= shape[next];
    }
    result.strides[axis] = other[axis] == 1 ? 1 : stride;
    stride *= other[axis];
    run /= other[axis];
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
