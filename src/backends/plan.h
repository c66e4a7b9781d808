// One partition at one set of input shapes: what a backend is asked to record.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"
#include "ir/work.h"

namespace nybble {

enum class Storage { Absent, Input, Output, Arena, Constant };

// Element (i, j, ...) lies `first + i*strides[0] + j*strides[1] + ...` elements past byte `offset`
// of a buffer. Tensors are dense with `first` 0, except that
//  - Copy's operand may have any strides, zero and negative ones included;
//  - the operands of Elementwise, and Attention's bias and mask, come broadcast to their full shape,
//    with strides that are not negative, the last being 0 or 1;
//  - the other operands of Attention, and Append's, have strides that are not negative, the last being 1.
struct TensorRef {
  Storage storage = Storage::Absent;
  int32_t buffer = 0;  // The number of the input, output or arena block, or a constant's NodeId.
  int64_t offset = 0;  // A multiple of MemoryRules::alignment.
  int64_t extent = 0;  // The bytes from `offset` within which all elements lie.
  DType dtype = DType::F32;
  Shape shape;
  Shape strides;
  int64_t first = 0;

  bool present() const { return storage != Storage::Absent; }
};

// The output is never empty and overlaps no operand, except that an Append in place writes its third.
// An operand may be empty. Outputs of the partition may be operands of later steps.
struct Step {
  NodeId node = kAbsent;
  const Op* op = nullptr;  // The node's own, except that a Reshape which must move data is a Copy.
  std::vector<TensorRef> operands;
  TensorRef output;
  Work work;
};

// Moves tensors between host memory and one unbroken range on a device.
struct Transfer {
  struct Part {
    int32_t number;  // Of the input or output, whose host address is the other side.
    int64_t offset;  // Into the range.
    int64_t bytes;
  };

  TensorRef range;
  std::vector<Part> parts;
  Work work{Role::Transfer};
};

// Uploads come first and downloads last. A backend that works in host memory gets neither.
struct Plan {
  std::vector<Transfer> uploads;
  std::vector<Step> steps;
  std::vector<Transfer> downloads;
  std::vector<int64_t> arena_bytes;  // For each block. Steps reuse what earlier ones are done with.
};

// Whether the operands of `op` may be strided views, as TensorRef describes.
inline bool takes_view(const Op& op) {
  return std::holds_alternative<Copy>(op) || std::holds_alternative<Elementwise>(op) ||
         std::holds_alternative<Attention>(op) || std::holds_alternative<Append>(op);
}

}  // namespace nybble
