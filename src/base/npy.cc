#include "base/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/arithmetic.h"
#include "base/files.h"

namespace nybble {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

using TypeCode = std::pair<std::string_view, DType>;
constexpr auto kTypeCodes = std::to_array<TypeCode>({{"b1", DType::Bool},
                                                     {"i1", DType::I8},
                                                     {"u1", DType::U8},
                                                     {"i2", DType::I16},
                                                     {"u2", DType::U16},
                                                     {"i4", DType::I32},
                                                     {"u4", DType::U32},
                                                     {"i8", DType::I64},
                                                     {"u8", DType::U64},
                                                     {"f2", DType::F16},
                                                     {"f4", DType::F32},
                                                     {"f8", DType::F64}});

[[noreturn]] void fail_header() { fail(ErrorKind::InvalidArgument, "the .npy header is damaged"); }

// What follows `key` in the header, which is a Python dictionary literal.
std::string_view value_after(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) fail_header();
  return header.substr(start);
}

Shape parse_shape(std::string_view tuple) {
  if (!tuple.starts_with('(') || tuple.find(')') == std::string_view::npos) fail_header();
  Shape shape;
  for (const char* next = tuple.data() + 1; *next != ')';) {
    if (*next == ' ' || *next == ',' || *next == 'L') {
      ++next;
      continue;
    }
    const auto [end, error] = std::from_chars(next, tuple.data() + tuple.size(), shape.emplace_back());
    if (error != std::errc()) fail_header();
    if (shape.size() > kMaxRank)
      fail(ErrorKind::InvalidArgument, "the array's rank is over the limit of {}", kMaxRank);
    next = end;
  }
  return shape;
}

Tensor from_column_major(const Tensor& stored) {
  Tensor tensor(stored.dtype(), stored.shape());
  const Shape strides = dense_strides(stored.shape());
  const int64_t element = size_of(stored.dtype());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    int64_t position = 0;
    int64_t rest = i;
    for (size_t axis = 0; axis < strides.size(); rest /= stored.shape()[axis++])
      position += rest % stored.shape()[axis] * strides[axis];
    std::copy_n(stored.data() + i * element, element, tensor.mutable_data() + position * element);
  }
  return tensor;
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  if (bytes.starts_with("PK"))
    fail(ErrorKind::InvalidArgument, "not a .npy file: it is a zip archive, perhaps .npz");
  if (!bytes.starts_with(kMagic) || bytes.size() < 12) fail(ErrorKind::InvalidArgument, "not a .npy file");
  const size_t length_bytes = bytes[6] == 1 ? 2 : 4;
  uint32_t header_size = 0;
  std::memcpy(&header_size, bytes.data() + 8, length_bytes);
  bytes.remove_prefix(8 + length_bytes);
  if (header_size > bytes.size()) fail_header();
  const std::string_view header = bytes.substr(0, header_size);
  const std::string_view data = bytes.substr(header_size);

  std::string_view type = value_after(header, "descr");
  type = type.substr(1, type.find(type[0], 1) - 1);
  const auto* code =
      std::ranges::find(kTypeCodes, type.substr(std::min<size_t>(type.size(), 1)), &TypeCode::first);
  if (code == kTypeCodes.end()) {
    // NumPy saves bfloat16 and its like as raw bytes, with no word of what they were.
    fail(ErrorKind::InvalidArgument,
         "the array's type '{}' is not a plain number; save it as float32 or int64", type.substr(0, 20));
  }
  const Shape shape = parse_shape(value_after(header, "shape"));
  const int64_t element = size_of(code->second);
  if (element_count(shape) * element > std::ssize(data)) {
    fail(ErrorKind::InvalidArgument, "the file is truncated: {}{} takes {} bytes, but {} are there",
         name_of(code->second), to_string(shape), element_count(shape) * element, data.size());
  }
  Tensor tensor(code->second, shape);
  data.copy(tensor.mutable_data<char>(), tensor.byte_size());
  for (int64_t i = 0; type[0] == '>' && i < tensor.size(); ++i)
    std::reverse(tensor.mutable_data() + i * element, tensor.mutable_data() + (i + 1) * element);
  for (int64_t i = 0; tensor.dtype() == DType::Bool && i < tensor.size(); ++i)
    tensor.set_integer(i, tensor.integer(i));  // Kernels take only 0 and 1.
  return value_after(header, "fortran_order").starts_with("True") ? from_column_major(tensor) : tensor;
}

Tensor read_npy(const std::filesystem::path& path) {
  const MappedFile file(path);
  Tensor tensor;
  file.read([&] {
    try {
      tensor = parse_npy(file.bytes());
    } catch (const Error& error) {
      throw Error(ErrorKind::InvalidArgument, error.what()).within(path.string());
    }
  });
  return tensor;
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const auto* code = std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::second);
  if (code == kTypeCodes.end()) {
    return write_npy(path, convert_saved_array(tensor, is_float(tensor.dtype())    ? DType::F32
                                                       : is_signed(tensor.dtype()) ? DType::I8
                                                                                   : DType::U8));
  }
  std::string sizes;
  for (int64_t size : tensor.shape()) sizes += text("{}, ", size);
  std::string header =
      text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", code->first, sizes);
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  AtomicFile file(path);
  file.write(std::string(kMagic) +
             std::string{1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)} +
             header);
  file.write({tensor.data<char>(), static_cast<size_t>(tensor.byte_size())});
  file.commit();
}

Tensor convert_saved_array(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  if (is_float(tensor.dtype()) != is_float(dtype)) {
    fail(ErrorKind::InvalidArgument, "the array is {}, but must be {}", name_of(tensor.dtype()),
         name_of(dtype));
  }
  Tensor converted(dtype, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    is_float(dtype) ? converted.set_real(i, tensor.real(i)) : converted.set_integer(i, tensor.integer(i));
    const bool kept = is_float(dtype) ? std::isinf(converted.real(i)) == std::isinf(tensor.real(i))
                                      : converted.real(i) == tensor.real(i);
    if (!kept)
      fail(ErrorKind::InvalidArgument, "the array holds {}, which does not fit in {}", tensor.real(i),
           name_of(dtype));
  }
  return converted;
}

}  // namespace nybble
