// Between the caller's DLPack tensors and nybble's own.
#pragma once

#include <cstddef>
#include <string_view>

#include "base/tensor.h"
#include "nybble/common.h"

namespace nybble::api {

std::optional<DType> dtype_from(nybble_dtype dtype);
nybble_dtype to_dlpack(DType dtype);

// A caller's tensor, checked as far as is possible without reading it.
struct View {
  DType dtype;
  Shape shape;
  Shape strides;    // In elements.
  std::byte* data;  // The first element. Null only if there is none, or on a device.
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;

  bool is_dense() const;
  // Whether a Tensor can borrow it.
  bool is_plain() const;
  // Whether the address ranges meet, though the elements may interleave.
  bool overlaps(const View& other) const;
};

// These two check the same, and the first also takes a tensor on a device.
// `label` starts each message, as in "input 'x'".
View view_of(const nybble_tensor& tensor, std::string_view label);
View host_view_of(const nybble_tensor& tensor, std::string_view label);

// Borrows a plain view, and copies any other.
Tensor read_tensor(const View& view);
// `source` has the view's type and shape.
void write_tensor(const Tensor& source, const View& view);

// Describes a result for the caller, pointing into `tensor` and `strides`. It first packs small elements
// in place, after which only the description can read them.
nybble_tensor lend(Tensor& tensor, Shape& strides);

}  // namespace nybble::api
