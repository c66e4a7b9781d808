#include "base/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/small_float.h"

namespace nybble {
namespace {

enum class Kind : uint8_t { Float, Signed, Unsigned };

struct Traits {
  std::string_view name;
  int bits = 0;
  Kind kind = Kind::Unsigned;
  SmallFloat format{};  // For floats under 32 bits.
};

constexpr std::array<Traits, 27> kTraits = [] {
  std::array<Traits, 27> table{};
  auto set = [&](DType dtype, Traits traits) { table[static_cast<size_t>(dtype)] = traits; };
  set(DType::F32, {"float32", 32, Kind::Float});
  auto set_small = [&](DType dtype, std::string_view name, SmallFloat format) {
    set(dtype, {name, format.bits, Kind::Float, format});
  };
  using enum SmallFloat::Specials;
  set_small(DType::F16, "float16", {16, 10, 15, Ieee});
  set_small(DType::BF16, "bfloat16", {16, 7, 127, Ieee});
  set_small(DType::F8E4M3, "float8_e4m3fn", {8, 3, 7, LastIsNan});
  set_small(DType::F8E4M3UZ, "float8_e4m3fnuz", {8, 3, 8, NegativeZeroIsNan});
  set_small(DType::F8E5M2, "float8_e5m2", {8, 2, 15, Ieee});
  set_small(DType::F8E5M2UZ, "float8_e5m2fnuz", {8, 2, 16, NegativeZeroIsNan});
  set_small(DType::F4E2M1, "float4_e2m1fn", {4, 1, 1, None});
  set_small(DType::F8E8M0, "float8_e8m0fnu", {8, 0, 127, PowersOfTwo});
  set(DType::I2, {"int2", 2, Kind::Signed});
  set(DType::U2, {"uint2", 2, Kind::Unsigned});
  set(DType::F64, {"float64", 64, Kind::Float});
  set(DType::I4, {"int4", 4, Kind::Signed});
  set(DType::I8, {"int8", 8, Kind::Signed});
  set(DType::I16, {"int16", 16, Kind::Signed});
  set(DType::I32, {"int32", 32, Kind::Signed});
  set(DType::I64, {"int64", 64, Kind::Signed});
  set(DType::Bool, {"bool", 1, Kind::Unsigned});
  set(DType::U4, {"uint4", 4, Kind::Unsigned});
  set(DType::U8, {"uint8", 8, Kind::Unsigned});
  set(DType::U16, {"uint16", 16, Kind::Unsigned});
  set(DType::U32, {"uint32", 32, Kind::Unsigned});
  set(DType::U64, {"uint64", 64, Kind::Unsigned});
  return table;
}();

const Traits& traits_of(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

template <class T>
T at(const void* data, int64_t index) {
  return static_cast<const T*>(data)[index];
}

template <class T, class V>
void put(void* data, int64_t index, V value) {
  static_cast<T*>(data)[index] = static_cast<T>(value);
}

int64_t saturate(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  if (dtype == DType::U64 && value > 0)
    return value >= 0x1p64 ? -1 : static_cast<int64_t>(static_cast<uint64_t>(value));
  if (value <= static_cast<double>(lowest_of(dtype))) return lowest_of(dtype);
  if (value >= static_cast<double>(highest_of(dtype))) return highest_of(dtype);
  return static_cast<int64_t>(value);
}

}  // namespace

std::string_view name_of(DType dtype) { return traits_of(dtype).name; }
int bits_of(DType dtype) { return traits_of(dtype).bits; }
int64_t size_of(DType dtype) { return (bits_of(dtype) + 7) / 8; }
bool is_float(DType dtype) { return traits_of(dtype).kind == Kind::Float; }
bool is_signed(DType dtype) { return traits_of(dtype).kind != Kind::Unsigned; }

std::optional<DType> dtype_numbered(int64_t onnx_number) {
  if (onnx_number < 0 || onnx_number >= std::ssize(kTraits) || kTraits[onnx_number].bits == 0) return {};
  return static_cast<DType>(onnx_number);
}

std::optional<DType> dtype_named(std::string_view name) {
  return dtype_numbered(std::ranges::find(kTraits, name, &Traits::name) - kTraits.begin());
}

int64_t highest_of(DType dtype) {
  const int value_bits = bits_of(dtype) - (is_signed(dtype) ? 1 : 0);
  return value_bits >= 63 ? std::numeric_limits<int64_t>::max() : (int64_t{1} << value_bits) - 1;
}

double largest_finite(DType float_type) {
  if (float_type == DType::F32) return std::numeric_limits<float>::max();
  if (float_type == DType::F64) return std::numeric_limits<double>::max();
  const SmallFloat& format = traits_of(float_type).format;
  return format.decode(format.largest_code());
}

int64_t lowest_of(DType dtype) { return is_signed(dtype) ? -highest_of(dtype) - 1 : 0; }

double load_real(DType dtype, const void* data, int64_t index) {
  switch (dtype) {
    case DType::F32: return at<float>(data, index);
    case DType::F64: return at<double>(data, index);

    case DType::U64: return static_cast<double>(at<uint64_t>(data, index));
    default:
      if (!is_float(dtype)) return static_cast<double>(load_integer(dtype, data, index));
      return traits_of(dtype).format.decode(size_of(dtype) == 2 ? at<uint16_t>(data, index)
                                                                : at<uint8_t>(data, index));
  }
}

int64_t load_integer(DType dtype, const void* data, int64_t index) {
  switch (dtype) {
    case DType::Bool: return at<uint8_t>(data, index) != 0 ? 1 : 0;
    case DType::U2: return at<uint8_t>(data, index) & 3;
    case DType::I2: return ((at<uint8_t>(data, index) & 3) ^ 2) - 2;
    case DType::U4: return at<uint8_t>(data, index) & 15;
    case DType::I4: return ((at<uint8_t>(data, index) & 15) ^ 8) - 8;
    case DType::U8: return at<uint8_t>(data, index);
    case DType::I8: return at<int8_t>(data, index);
    case DType::U16: return at<uint16_t>(data, index);
    case DType::I16: return at<int16_t>(data, index);
    case DType::U32: return at<uint32_t>(data, index);
    case DType::I32: return at<int32_t>(data, index);
    case DType::U64:
    case DType::I64: return at<int64_t>(data, index);
    default: return saturate(load_real(dtype, data, index), DType::I64);
  }
}

void store_real(DType dtype, void* data, int64_t index, double value) {
  switch (dtype) {
    case DType::F32: return put<float>(data, index, value);
    case DType::F64: return put<double>(data, index, value);

    case DType::Bool: return put<uint8_t>(data, index, value != 0);
    default:
      if (!is_float(dtype)) return store_integer(dtype, data, index, saturate(value, dtype));
      return (size_of(dtype) == 2 ? put<uint16_t, int>
                                  : put<uint8_t, int>)(data, index, traits_of(dtype).format.encode(value));
  }
}

void store_integer(DType dtype, void* data, int64_t index, int64_t value) {
  if (is_float(dtype)) return store_real(dtype, data, index, static_cast<double>(value));
  switch (bits_of(dtype)) {
    case 1: return put<uint8_t>(data, index, value != 0);
    case 2: return put<uint8_t>(data, index, value & 3);
    case 4: return put<uint8_t>(data, index, value & 15);
    case 8: return put<uint8_t>(data, index, value);
    case 16: return put<uint16_t>(data, index, value);
    case 32: return put<uint32_t>(data, index, value);
    default: return put<int64_t>(data, index, value);
  }
}

}  // namespace nybble
