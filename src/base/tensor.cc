#include "base/tensor.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace nybble {

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  bool empty = false;
  for (int64_t size : shape) {
    if (size < 0) fail(ErrorKind::InvalidModel, "shape {} has a negative size", to_string(shape));
    empty |= size == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count))  // Strides must fit too.
      fail(ErrorKind::InvalidModel, "the size of shape {} overflows 64 bits", to_string(shape));
  }
  if (count > int64_t{1} << 48)
    fail(ErrorKind::InvalidModel, "shape {} is too large: the limit is 2^48 elements", to_string(shape));
  return empty ? 0 : count;
}

Shape dense_strides(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::string to_string(std::span<const int64_t> shape) {
  std::vector<std::string> sizes;
  for (int64_t size : shape) sizes.push_back(std::to_string(size));
  return text("[{}]", join(sizes, ","));
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(allocate_bytes(byte_size())) {}

Tensor::Tensor(DType dtype, Shape shape, const void* data, const std::shared_ptr<const void>& owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(owner, static_cast<std::byte*>(const_cast<void*>(data))) {}

Tensor Tensor::of_integers(DType dtype, Shape shape, std::span<const int64_t> values) {
  Tensor tensor(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_integer(i, values[i]);
  return tensor;
}

Tensor Tensor::of_reals(DType dtype, Shape shape, std::span<const double> values) {
  Tensor tensor(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_real(i, values[i]);
  return tensor;
}

std::vector<int64_t> Tensor::integers() const {
  std::vector<int64_t> values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = integer(i);
  return values;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size_) {
    fail(ErrorKind::Internal, "cannot reshape {} to {}", to_string(shape_), to_string(shape));
  }
  return {dtype_, std::move(shape), data(), data_};
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  std::copy_n(data(), byte_size(), copy.mutable_data());
  return copy;
}

}  // namespace nybble
