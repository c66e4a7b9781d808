#include "onnx/packed_formats.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"

namespace nybble::onnx {
namespace {

using Bytes = const uint8_t*;

template <DType kType>
float real_at(Bytes bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, size_of(kType));
  return static_cast<float>(load_real(kType, &word, 0));
}
constexpr auto half_at = real_at<DType::F16>;

// Level `i`, where each run of `width` bytes holds `width` levels in its lowest bits, as many in the
// next bits, and so on.
int level_at(Bytes bytes, int i, int bits, int width) {
  const int planes = 8 / bits;
  return bytes[i / (width * planes) * width + i % width] >> (i / width % planes * bits) & ((1 << bits) - 1);
}

int signed_at(Bytes bytes, int i) { return static_cast<int8_t>(bytes[i]); }

// Of q4_k and q5_k, whose eight runs each have a scale and an offset of six bits.
float scaled_level(Bytes block, int run, int level) {
  const auto six_bits = [&](int which) {
    const Bytes low = block + 4 + 4 * which;
    return run < 4 ? low[run] & 63 : (block[8 + run] >> (4 * which) & 15) | low[run - 4] >> 6 << 4;
  };
  return half_at(block) * six_bits(0) * level - half_at(block + 2) * six_bits(1);
}

// Each byte of tq1_0 is a fraction whose leading digits in base 3 are its levels.
int ternary_at(Bytes bytes, int i, int width) {
  constexpr std::array kPowers = {1, 3, 9, 27, 81};
  return (bytes[i % width] * kPowers[i / width] & 255) * 3 >> 8;
}

float float4_at(Bytes bytes, int i, int width) {
  constexpr std::array<int, 8> kDoubled = {0, 1, 2, 3, 4, 6, 8, 12};
  const int code = level_at(bytes, i, 4, width);
  return static_cast<float>(code < 8 ? kDoubled[code] : -kDoubled[code - 8]) / 2;
}

// nvfp4's scale is a float8_e4m3fn whose sign is not used, and whose NaN stands for 0.
float unsigned_float8(uint8_t code) {
  const uint8_t size = code & 127;
  return code == 127 ? 0 : size == 127 ? 480 : real_at<DType::F8E4M3>(&size);
}

constexpr std::array kUnevenLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

constexpr auto kBlockFormats = std::to_array<BlockFormat>({
    {"q1_0", 128, 18, [](Bytes b, int i) { return half_at(b) * (2 * level_at(b + 2, i, 1, 1) - 1); }},
    {"q2_0", 64, 18, [](Bytes b, int i) { return half_at(b) * (level_at(b + 2, i, 2, 1) - 1); }},
    {"q4_0", 32, 18, [](Bytes b, int i) { return half_at(b) * (level_at(b + 2, i, 4, 16) - 8); }},
    {"q4_1", 32, 20, [](Bytes b, int i) { return half_at(b) * level_at(b + 4, i, 4, 16) + half_at(b + 2); }},
    {"q5_0", 32, 22,
     [](Bytes b, int i) {
       return half_at(b) * (level_at(b + 6, i, 4, 16) + 16 * level_at(b + 2, i, 1, 1) - 16);
     }},
    {"q5_1", 32, 24,
     [](Bytes b, int i) {
       return half_at(b) * (level_at(b + 8, i, 4, 16) + 16 * level_at(b + 4, i, 1, 1)) + half_at(b + 2);
     }},
    {"q8_0", 32, 34, [](Bytes b, int i) { return half_at(b) * signed_at(b + 2, i); }},
    {"q8_1", 32, 36, [](Bytes b, int i) { return half_at(b) * signed_at(b + 4, i); }},
    {"q2_k", 256, 84,
     [](Bytes b, int i) {
       return half_at(b + 80) * (b[i / 16] & 15) * level_at(b + 16, i, 2, 32) -
              half_at(b + 82) * (b[i / 16] >> 4);
     }},
    {"q3_k", 256, 110,
     [](Bytes b, int i) {
       const int scale = level_at(b + 96, i / 16, 4, 8) + 16 * level_at(b + 104, i / 16, 2, 4) - 32;
       return half_at(b + 108) * scale * (level_at(b + 32, i, 2, 32) + 4 * level_at(b, i, 1, 32) - 4);
     }},
    {"q4_k", 256, 144, [](Bytes b, int i) { return scaled_level(b, i / 32, level_at(b + 16, i, 4, 32)); }},
    {"q5_k", 256, 176,
     [](Bytes b, int i) {
       return scaled_level(b, i / 32, level_at(b + 48, i, 4, 32) + 16 * level_at(b + 16, i, 1, 32));
     }},
    {"q6_k", 256, 210,
     [](Bytes b, int i) {
       const int level = level_at(b, i, 4, 64) + 16 * level_at(b + 128, i, 2, 32) - 32;
       return half_at(b + 208) * signed_at(b + 192, i / 16) * level;
     }},
    {"q8_k", 256, 292, [](Bytes b, int i) { return real_at<DType::F32>(b) * signed_at(b + 4, i); }},
    {"iq4_nl", 32, 18, [](Bytes b, int i) { return half_at(b) * kUnevenLevels[level_at(b + 2, i, 4, 16)]; }},
    {"iq4_xs", 256, 136,
     [](Bytes b, int i) {
       const int scale = level_at(b + 4, i / 32, 4, 1) + 16 * level_at(b + 2, i / 32, 2, 1) - 32;
       return half_at(b) * scale * kUnevenLevels[level_at(b + 8, i, 4, 16)];
     }},
    {"tq1_0", 256, 54,
     [](Bytes b, int i) {
       const int level = i < 160   ? ternary_at(b, i, 32)
                         : i < 240 ? ternary_at(b + 32, i - 160, 16)
                                   : ternary_at(b + 48, i - 240, 4);
       return half_at(b + 52) * (level - 1);
     }},
    {"tq2_0", 256, 66, [](Bytes b, int i) { return half_at(b + 64) * (level_at(b, i, 2, 32) - 1); }},
    {"mxfp4", 32, 17, [](Bytes b, int i) { return std::ldexp(float4_at(b + 1, i, 16), b[0] - 127); }},
    {"nvfp4", 64, 36, [](Bytes b, int i) { return unsigned_float8(b[i / 16]) * float4_at(b + 4, i, 8); }},
});

}  // namespace

void repack_levels(const Tensor& rows, int64_t bits, const Shape& order, int64_t new_bits, Tensor& output) {
  std::fill_n(output.mutable_data<uint8_t>(), output.size(), 0);
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    const Bytes from = rows.data<uint8_t>() + row * rows.shape()[1];
    uint8_t* to = output.mutable_data<uint8_t>() + row * output.shape()[1];
    for (int64_t bit = 0; const int64_t source : order) {
      to[bit / 8] |= (from[source * bits / 8] >> (source * bits % 8) & ((1 << bits) - 1)) << (bit % 8);
      bit += new_bits;
    }
  }
}

const BlockFormat& block_format_named(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kBlockFormats, [&](const BlockFormat& format) { return name == text("gguf:{}", format.name); });
  if (found == kBlockFormats.end()) fail(ErrorKind::Unsupported, "the format '{}' is not supported", name);
  return *found;
}

void decode_blocks(const BlockFormat& format, const Tensor& bytes, Tensor& output) {
  auto* next = output.mutable_data<float>();
  for (int64_t start = 0; start < bytes.size(); start += format.bytes) {
    for (int i = 0; i < format.elements; ++i) *next++ = format.decode(bytes.data<uint8_t>() + start, i);
  }
}

}  // namespace nybble::onnx
