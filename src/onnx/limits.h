// What keeps a small file from taking much time or memory. docs/limits.md states these.
#pragma once

#include "onnx/model.h"

namespace nybble::onnx {

constexpr int kMaxNesting = 32;          // Of subgraphs and functions.
constexpr int64_t kMaxFields = 1 << 23;  // In the messages that describe the graph; tensor data aside.

// Throws if inlining the model's functions would give too many nodes. It counts without inlining.
void check_expansion(const Model& model);

}  // namespace nybble::onnx
