#include <algorithm>
#include <tuple>

#include "base/arithmetic.h"
#include "onnx/model.h"
#include "onnx/wire.h"

namespace nybble::onnx {
namespace {

// Below this, releasing a tensor's pages would cost more than it saves.
constexpr size_t kReleaseThreshold = size_t{64} << 10;

bool is_packed(DType dtype) { return bits_of(dtype) == 2 || bits_of(dtype) == 4; }

int64_t stored_bytes(DType dtype, int64_t count) {
  return is_packed(dtype) ? ceil_div(count * bits_of(dtype), 8) : count * size_of(dtype);
}

// Turns the fields that hold one number each into the bytes that raw_data would have held.
std::string gather_typed_fields(const TensorProto& proto, DType dtype) {
  uint64_t number = 5;
  WireType element = WireType::Varint;
  switch (dtype) {
    case DType::F32: std::tie(number, element) = std::pair{4, WireType::Fixed32}; break;
    case DType::F64: std::tie(number, element) = std::pair{10, WireType::Fixed64}; break;
    case DType::I64: number = 7; break;
    case DType::U32:
    case DType::U64: number = 11; break;
    default: break;
  }
  std::string bytes;
  for_each_field(proto.wire, [&](const Field& field) {
    if (field.number != number) return;
    for (const uint64_t& value : field.repeated(element))
      bytes.append(reinterpret_cast<const char*>(&value), size_of(dtype));
  });
  return bytes;
}

}  // namespace

DType dtype_of(int64_t data_type) {
  if (const auto dtype = dtype_numbered(data_type)) return *dtype;
  static const std::map<int64_t, const char*> kNames = {
      {8, "string"}, {14, "complex64"}, {15, "complex128"}, {27, "float6_e2m3fn"}, {28, "float6_e3m2fn"}};
  if (kNames.contains(data_type))
    fail(ErrorKind::Unsupported, "the type {} is not supported", kNames.at(data_type));
  fail(ErrorKind::InvalidModel, "{} is not the number of a tensor type", data_type);
}

std::optional<int64_t> stored_size(const TensorProto& proto) {
  const std::optional<DType> dtype = dtype_numbered(proto.data_type);
  return dtype ? std::optional(stored_bytes(*dtype, element_count(proto.dims))) : std::nullopt;
}

DType check_tensor(const TensorProto& proto) try {
  const DType dtype = dtype_of(proto.data_type);
  const int64_t needed = stored_bytes(dtype, element_count(proto.dims));
  const int64_t present = proto.raw ? std::ssize(*proto.raw) : std::ssize(gather_typed_fields(proto, dtype));
  if (present != needed) {
    fail(ErrorKind::InvalidModel, "{}{} takes {} bytes, but {} are stored", name_of(dtype),
         to_string(proto.dims), needed, present);
  }
  return dtype;
} catch (const Error& error) {
  throw error.within(text("tensor '{}'", proto.name));
}

Tensor load_tensor(const TensorProto& proto) {
  const DType dtype = check_tensor(proto);
  std::string_view bytes;
  std::shared_ptr<const void> owner = proto.owner;
  if (!proto.raw) {
    const auto gathered = std::make_shared<const std::string>(gather_typed_fields(proto, dtype));
    bytes = *gathered;
    owner = gathered;
  } else if (bytes = *proto.raw; proto.file) {
    // Weights are read once, to be packed. Their pages need not count against the process after that.
    owner = std::shared_ptr<const void>(nullptr, [file = proto.file, bytes](const void*) {
      if (bytes.size() >= kReleaseThreshold) file->release_pages(bytes);
    });
  }
  const bool aligned = reinterpret_cast<uintptr_t>(bytes.data()) % size_of(dtype) == 0;
  if (aligned && bits_of(dtype) >= 8) return {dtype, proto.dims, bytes.data(), owner};

  Tensor tensor(dtype, proto.dims);
  if (is_packed(dtype)) {
    const int bits = bits_of(dtype);
    auto* elements = tensor.mutable_data<uint8_t>();
    for (int64_t i = 0; i < tensor.size(); ++i)
      elements[i] = (static_cast<uint8_t>(bytes[i * bits / 8]) >> (i * bits % 8)) & ((1 << bits) - 1);
  } else if (dtype == DType::Bool) {  // Kernels take only 0 and 1.
    std::ranges::transform(bytes, tensor.mutable_data<bool>(), [](char byte) { return byte != 0; });
  } else {
    bytes.copy(tensor.mutable_data<char>(), bytes.size());
  }
  return tensor;
}

}  // namespace nybble::onnx
