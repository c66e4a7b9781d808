// Elements in memory and in registers. They stay in their own format until they are used, so that
// registers hold twice as many of the narrow ones.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "base/dtype.h"
#include "training/cuda/module/teams.cuh"

namespace nybble::cuda {

// A format converts the `i`th element of a 32-bit word, and makes a word of one or two values.
struct Float32 {
  using Bits = uint32_t;
  static NYBBLE_DEVICE float decode(uint32_t word, int /*i*/) { return __uint_as_float(word); }
  static NYBBLE_DEVICE uint32_t encode(float value, float /*unused*/) { return __float_as_uint(value); }
};

template <class Pair>
NYBBLE_DEVICE uint32_t word_of(Pair pair) {
  uint32_t word;
  memcpy(&word, &pair, sizeof word);
  return word;
}

struct Float16 {
  using Bits = uint16_t;
  static NYBBLE_DEVICE float decode(uint32_t word, int i) {
    return __half2float(__ushort_as_half(static_cast<Bits>(word >> (16 * i))));
  }
  static NYBBLE_DEVICE uint32_t encode(float low, float high) {
    return word_of(__floats2half2_rn(low, high));
  }
};

struct BFloat16 {
  using Bits = uint16_t;
  static NYBBLE_DEVICE float decode(uint32_t word, int i) {
    return __uint_as_float(i == 0 ? word << 16 : word & 0xFFFF0000);
  }
  static NYBBLE_DEVICE uint32_t encode(float low, float high) {
    return word_of(__floats2bfloat162_rn(low, high));
  }
};

template <class Format>
constexpr int kPackSize = kPackBytes / sizeof(typename Format::Bits);

NYBBLE_DEVICE void store_words(void* address, uint4 words) {
#ifdef __CUDACC__
  // nvcc sometimes makes four stores of an assignment.
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(address)),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
#else
  *static_cast<uint4*>(address) = words;
#endif
}

// Either 16 aligned bytes or one element.
template <class Format, int kSize>
struct Pack {
  using Bits = typename Format::Bits;
  static constexpr int kInWord = sizeof(uint32_t) / sizeof(Bits);

  alignas(kSize == 1 ? 4 : kPackBytes) uint32_t words[kSize == 1 ? 1 : 4];

  NYBBLE_DEVICE float operator[](int i) const { return Format::decode(words[i / kInWord], i % kInWord); }

  static NYBBLE_DEVICE Pack load(const void* tensor, int64_t index) {
    const Bits* address = static_cast<const Bits*>(tensor) + index;
    if constexpr (kSize == 1) {
      return {{*address}};
    } else {
      const uint4 vector = *reinterpret_cast<const uint4*>(address);
      return {{vector.x, vector.y, vector.z, vector.w}};
    }
  }

  static NYBBLE_DEVICE void store(void* tensor, int64_t index, const float (&values)[kSize]) {
    Bits* address = static_cast<Bits*>(tensor) + index;
    if constexpr (kSize == 1) {
      *address = static_cast<Bits>(Format::encode(values[0], 0));
    } else {
      auto word = [&](int i) { return Format::encode(values[i * kInWord], values[(i + 1) * kInWord - 1]); };
      store_words(address, {word(0), word(1), word(2), word(3)});
    }
  }
};

// Parameters are few, so their format is settled at run time. Fetch them all before decoding one, or each
// load waits for the one before.
struct Parameter {
  bool is_present;
  uint32_t wide = 0, narrow = 0;  // Two loads into one register would wait for each other too.

  NYBBLE_DEVICE Parameter(DType dtype, const void* array, int index) : is_present(array != nullptr) {
    if (is_present && dtype == DType::F32) wide = static_cast<const uint32_t*>(array)[index];
    if (is_present && dtype != DType::F32) narrow = static_cast<const uint16_t*>(array)[index];
  }

  NYBBLE_DEVICE float value_or(DType dtype, float absent) const {
    const float value =
        dtype == DType::F16 ? Float16::decode(narrow, 0) : __uint_as_float(wide | narrow << 16);
    return is_present ? value : absent;
  }
};

NYBBLE_DEVICE void store_parameter(DType dtype, void* array, int index, float value) {
  if (array == nullptr) return;
  if (dtype == DType::F32) {
    static_cast<float*>(array)[index] = value;
  } else {
    const uint32_t bits = dtype == DType::F16 ? Float16::encode(value, 0) : BFloat16::encode(value, 0);
    static_cast<uint16_t*>(array)[index] = static_cast<uint16_t>(bits);
  }
}

}  // namespace nybble::cuda
