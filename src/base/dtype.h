#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace nybble {

// Numbered as in ONNX. In memory, each element of a 2-bit or 4-bit type has a byte's low bits.
enum class DType : uint8_t {
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
  F8E4M3 = 17,
  F8E4M3UZ = 18,
  F8E5M2 = 19,
  F8E5M2UZ = 20,
  U4 = 21,
  I4 = 22,
  F4E2M1 = 23,
  F8E8M0 = 24,
  U2 = 25,
  I2 = 26,
};

std::string_view name_of(DType dtype);  // As numpy spells it.
std::optional<DType> dtype_named(std::string_view name);
std::optional<DType> dtype_numbered(int64_t onnx_number);
int64_t size_of(DType dtype);
int bits_of(DType dtype);
bool is_float(DType dtype);
bool is_signed(DType dtype);
inline bool is_8bit(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

// Floats of 8 bits or fewer and integers of 4 or fewer: they are moved and converted, not computed in.
inline bool is_storage_only(DType dtype) { return dtype > DType::BF16; }
double largest_finite(DType float_type);

// The range of an integer type. That of uint64 is cut to what int64 holds.
int64_t lowest_of(DType dtype);
int64_t highest_of(DType dtype);

// Slow, exact access to one element of any type. Floats round to nearest even. Reals stored as
// integers truncate and saturate, with NaN as 0; integers stored as narrower integers wrap.
double load_real(DType dtype, const void* data, int64_t index);
int64_t load_integer(DType dtype, const void* data, int64_t index);
void store_real(DType dtype, void* data, int64_t index, double value);
void store_integer(DType dtype, void* data, int64_t index, int64_t value);

}  // namespace nybble
