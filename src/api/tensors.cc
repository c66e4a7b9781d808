#include "api/tensors.h"

#include <algorithm>
#include <array>
#include <utility>

#include "api/buffer.h"
#include "base/arithmetic.h"
#include "device/device.h"

namespace nybble::api {
namespace {

struct Spelling {
  DType dtype;
  uint8_t code;
  uint8_t bits;
};

constexpr std::array<Spelling, 23> kSpellings = {{
    {DType::F32, NYBBLE_DTYPE_FLOAT, 32},
    {DType::F16, NYBBLE_DTYPE_FLOAT, 16},
    {DType::F64, NYBBLE_DTYPE_FLOAT, 64},
    {DType::BF16, NYBBLE_DTYPE_BFLOAT, 16},
    {DType::Bool, NYBBLE_DTYPE_BOOL, 8},
    {DType::I2, NYBBLE_DTYPE_INT, 2},
    {DType::I4, NYBBLE_DTYPE_INT, 4},
    {DType::I8, NYBBLE_DTYPE_INT, 8},
    {DType::I16, NYBBLE_DTYPE_INT, 16},
    {DType::I32, NYBBLE_DTYPE_INT, 32},
    {DType::I64, NYBBLE_DTYPE_INT, 64},
    {DType::U2, NYBBLE_DTYPE_UINT, 2},
    {DType::U4, NYBBLE_DTYPE_UINT, 4},
    {DType::U8, NYBBLE_DTYPE_UINT, 8},
    {DType::U16, NYBBLE_DTYPE_UINT, 16},
    {DType::U32, NYBBLE_DTYPE_UINT, 32},
    {DType::U64, NYBBLE_DTYPE_UINT, 64},
    {DType::F8E4M3, NYBBLE_DTYPE_FLOAT8_E4M3FN, 8},
    {DType::F8E4M3UZ, NYBBLE_DTYPE_FLOAT8_E4M3FNUZ, 8},
    {DType::F8E5M2, NYBBLE_DTYPE_FLOAT8_E5M2, 8},
    {DType::F8E5M2UZ, NYBBLE_DTYPE_FLOAT8_E5M2FNUZ, 8},
    {DType::F8E8M0, NYBBLE_DTYPE_FLOAT8_E8M0FNU, 8},
    {DType::F4E2M1, NYBBLE_DTYPE_FLOAT4_E2M1FN, 4},
}};

// DLPack packs these, while a Tensor gives each element a byte.
bool is_packed(DType dtype) { return to_dlpack(dtype).bits < 8; }

// `target` may be the source's own memory.
void pack(const Tensor& source, std::byte* target) {
  const int bits = bits_of(source.dtype());
  for (int64_t i = 0; i < source.size(); ++i) {
    const std::byte element = source.data()[i] & static_cast<std::byte>((1 << bits) - 1);
    const int shift = static_cast<int>(i * bits % 8);
    target[i * bits / 8] = shift == 0 ? element : target[i * bits / 8] | (element << shift);
  }
}

// In bytes from the first element: the lowest one touched, and one past the highest.
std::pair<int64_t, int64_t> extent_of(const View& view) {
  const int64_t count = element_count(view.shape);
  if (count == 0) return {0, 0};
  if (is_packed(view.dtype)) return {0, ceil_div(count * bits_of(view.dtype), 8)};
  std::pair<int64_t, int64_t> extent{0, size_of(view.dtype)};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const int64_t reach = checked_multiply((view.shape[axis] - 1) * size_of(view.dtype), view.strides[axis]);
    int64_t& end = reach < 0 ? extent.first : extent.second;
    end = checked_add(end, reach);
  }
  return extent;
}

// Calls `copy(position, address, bytes)` for each unbroken run, in row-major order. The view is not empty.
template <class Copy>
void for_each_run(const View& view, const Copy& copy) {
  const int64_t width = size_of(view.dtype);
  size_t outer = view.shape.size();
  int64_t run = 1;
  for (; outer > 0 && (view.shape[outer - 1] == 1 || view.strides[outer - 1] == run); --outer)
    run *= view.shape[outer - 1];
  std::array<int64_t, kMaxRank> index{};
  int64_t offset = 0;
  for (int64_t done = 0, count = element_count(view.shape); done < count; done += run) {
    copy(done * width, view.data + offset * width, run * width);
    size_t axis = outer;
    for (; axis > 0 && index[axis - 1] + 1 == view.shape[axis - 1]; --axis)
      offset -= std::exchange(index[axis - 1], 0) * view.strides[axis - 1];
    if (axis == 0) return;
    ++index[axis - 1];
    offset += view.strides[axis - 1];
  }
}

}  // namespace

std::optional<DType> dtype_from(nybble_dtype dtype) {
  for (const Spelling& spelling : kSpellings) {
    if (spelling.code == dtype.code && spelling.bits == dtype.bits && dtype.lanes == 1) return spelling.dtype;
  }
  return {};
}

nybble_dtype to_dlpack(DType dtype) {
  const Spelling& spelling = *std::ranges::find(kSpellings, dtype, &Spelling::dtype);
  return {spelling.code, spelling.bits, 1};
}

bool View::is_dense() const {
  if (element_count(shape) == 0) return true;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
  }
  return true;
}

bool View::is_plain() const {
  if (buffer) return true;
  return data != nullptr && reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0 && !is_packed(dtype) &&
         is_dense();
}

bool View::overlaps(const View& other) const {
  if (buffer != other.buffer) return false;
  const auto range = [](const View& view) {
    const auto [low, high] = extent_of(view);
    const auto start = reinterpret_cast<uintptr_t>(view.data) + view.offset;
    return std::pair(start + low, start + high);
  };
  const auto a = range(*this);
  const auto b = range(other);
  return std::max(a.first, b.first) < std::min(a.second, b.second);
}

View view_of(const nybble_tensor& tensor, std::string_view label) {
  if (tensor.device.type != NYBBLE_DEVICE_VULKAN) return host_view_of(tensor, label);
  nybble_tensor described = tensor;
  described.device.type = NYBBLE_DEVICE_CPU;
  View view = host_view_of(described, label);
  try {
    constexpr ErrorKind kWrong = ErrorKind::InvalidArgument;
    constexpr int64_t kTail = 32;  // Shaders access four elements at a time.
    view.data = nullptr;
    view.buffer = nybble_buffer::find(tensor.data);
    if (!view.is_dense()) fail(kWrong, "a tensor on a device must be dense");
    if (tensor.byte_offset % Device::kAlignment != 0)
      fail(kWrong, "its byte_offset of {} is no multiple of {}", tensor.byte_offset, Device::kAlignment);
    const int64_t bytes = round_up(element_count(view.shape) * size_of(view.dtype), kTail);
    if (std::cmp_greater(tensor.byte_offset, view.buffer->size() - bytes)) {
      fail(kWrong, "it takes up {} bytes from offset {}, but its buffer has {}", bytes, tensor.byte_offset,
           view.buffer->size());
    }
    view.offset = static_cast<int64_t>(tensor.byte_offset);
  } catch (const Error& error) {
    throw error.within(std::string(label));
  }
  return view;
}

View host_view_of(const nybble_tensor& tensor, std::string_view label) try {
  constexpr ErrorKind kWrong = ErrorKind::InvalidArgument;
  if (tensor.device.type != NYBBLE_DEVICE_CPU && tensor.device.type != NYBBLE_DEVICE_CUDA_HOST)
    fail(kWrong, "it must be in host memory (NYBBLE_DEVICE_CPU), but its device type is {}",
         tensor.device.type);
  const auto dtype = dtype_from(tensor.dtype);
  if (!dtype) {
    fail(kWrong, "no supported type has code {}, {} bits and {} lanes", int{tensor.dtype.code},
         int{tensor.dtype.bits}, int{tensor.dtype.lanes});
  }
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank)
    fail(kWrong, "ndim must be from 0 to {}, but is {}", kMaxRank, tensor.ndim);
  if (tensor.ndim > 0 && tensor.shape == nullptr) fail(kWrong, "its shape is NULL");
  View view{*dtype, {tensor.shape, tensor.shape + tensor.ndim}, {}, nullptr};
  if (element_count(view.shape) > 0 && tensor.data == nullptr) fail(kWrong, "its data is NULL");
  if (tensor.data != nullptr) view.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  view.strides = tensor.strides == nullptr ? dense_strides(view.shape)
                                           : Shape(tensor.strides, tensor.strides + tensor.ndim);
  if (is_packed(*dtype) && !view.is_dense()) fail(kWrong, "a tensor of {} must be dense", name_of(*dtype));
  extent_of(view);  // Throws if the strides overflow.
  return view;
} catch (const Error& error) {
  fail(ErrorKind::InvalidArgument, "{}: {}", label, error.what());
}

Tensor read_tensor(const View& view) {
  if (view.buffer) return {view.dtype, view.shape, view.buffer, view.offset};
  if (view.is_plain()) return {view.dtype, view.shape, view.data, nullptr};
  Tensor tensor(view.dtype, view.shape);
  std::byte* target = tensor.mutable_data();
  if (const int bits = bits_of(view.dtype); is_packed(view.dtype)) {
    const auto mask = static_cast<std::byte>((1 << bits) - 1);
    for (int64_t i = 0; i < tensor.size(); ++i)
      target[i] = (view.data[i * bits / 8] >> (i * bits % 8)) & mask;
  } else if (tensor.size() > 0) {
    for_each_run(view, [&](int64_t position, const std::byte* address, int64_t bytes) {
      std::memcpy(target + position, address, bytes);
    });
  }
  return tensor;
}

void write_tensor(const Tensor& source, const View& view) {
  if (source.size() == 0) return;
  if (is_packed(view.dtype)) {
    pack(source, view.data);
  } else {
    for_each_run(view, [&](int64_t position, std::byte* address, int64_t bytes) {
      std::memcpy(address, source.data() + position, bytes);
    });
  }
}

nybble_tensor lend(Tensor& tensor, Shape& strides) {
  if (is_packed(tensor.dtype()) && !tensor.buffer()) pack(tensor, tensor.mutable_data());
  strides = dense_strides(tensor.shape());  // Since version 1.2, DLPack's readers may count on strides.
  return {.data = tensor.mutable_data(),
          .device = {NYBBLE_DEVICE_CPU, 0},
          .ndim = static_cast<int32_t>(tensor.shape().size()),
          .dtype = to_dlpack(tensor.dtype()),
          .shape = tensor.shape().data(),
          .strides = strides.data()};
}

}  // namespace nybble::api
