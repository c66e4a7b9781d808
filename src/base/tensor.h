#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace nybble {

using Shape = std::vector<int64_t>;

constexpr int kMaxRank = 16;

int64_t element_count(std::span<const int64_t> shape);  // Throws if negative or overflowing.
Shape dense_strides(std::span<const int64_t> shape);    // Row-major, in elements.
std::string to_string(std::span<const int64_t> shape);  // "[1,3,224,224]"

// Uninitialised, aligned to a cache line.
std::shared_ptr<std::byte> allocate_bytes(int64_t size);

class Buffer;  // device/device.h

// A dense row-major array. Copies share the data. One that lies in a device's buffer has no `data`.
class Tensor {
 public:
  Tensor() = default;
  Tensor(DType dtype, Shape shape);  // Uninitialised.
  // Borrows `data`, which must be aligned to its element size. `owner`, if any, keeps it alive.
  Tensor(DType dtype, Shape shape, const void* data, const std::shared_ptr<const void>& owner);
  Tensor(DType dtype, Shape shape, std::shared_ptr<Buffer> buffer, int64_t offset)
      : dtype_(dtype),
        shape_(std::move(shape)),
        size_(element_count(shape_)),
        buffer_(std::move(buffer)),
        offset_(offset) {}

  static Tensor of_integers(DType dtype, Shape shape, std::span<const int64_t> values);
  static Tensor of_reals(DType dtype, Shape shape, std::span<const double> values);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(dtype_); }
  const std::shared_ptr<Buffer>& buffer() const { return buffer_; }
  int64_t offset() const { return offset_; }

  template <class T = std::byte>
  const T* data() const {
    return reinterpret_cast<const T*>(data_.get());
  }
  template <class T = std::byte>
  T* mutable_data() {
    return reinterpret_cast<T*>(data_.get());
  }

  double real(int64_t index) const { return load_real(dtype_, data(), index); }
  int64_t integer(int64_t index) const { return load_integer(dtype_, data(), index); }
  void set_real(int64_t index, double value) { store_real(dtype_, mutable_data(), index, value); }
  void set_integer(int64_t index, int64_t value) { store_integer(dtype_, mutable_data(), index, value); }
  std::vector<int64_t> integers() const;

  Tensor reshaped(Shape shape) const;
  Tensor clone() const;

 private:
  DType dtype_ = DType::F32;
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;
  std::shared_ptr<Buffer> buffer_;
  int64_t offset_ = 0;
};

}  // namespace nybble
