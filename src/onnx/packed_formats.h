// Reads and writes levels that share bytes. Unlike the lowerings, this is fully optimised.
#pragma once

#include <string_view>

#include "base/tensor.h"

namespace nybble::onnx {

// In each row of bytes, level i of the output is level order[i] of the input. Low bits come first.
void repack_levels(const Tensor& rows, int64_t bits, const Shape& order, int64_t new_bits, Tensor& output);

// One of GGUF's layouts of a block.
struct BlockFormat {
  std::string_view name;
  int elements, bytes;
  float (*decode)(const uint8_t* block, int element);
};

const BlockFormat& block_format_named(std::string_view name);
void decode_blocks(const BlockFormat& format, const Tensor& bytes, Tensor& output);  // To float32.

}  // namespace nybble::onnx
