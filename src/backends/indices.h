// What Gather and Scatter make of an index, on every backend.
#pragma once

#include <cstdint>

#include "base/error.h"

namespace nybble {

inline Error index_error(int64_t index, int64_t size, const char* complaint = nullptr) {
  if (complaint != nullptr) return {ErrorKind::InvalidArgument, complaint};
  return {ErrorKind::InvalidArgument, text("index {} is out of range for an axis of size {}", index, size)};
}

// Counts a negative index from the end. Throws if it is out of range.
inline int64_t checked_index(int64_t index, int64_t size, const char* complaint = nullptr) {
  if (index < -size || index >= size) throw index_error(index, size, complaint);
  return index < 0 ? index + size : index;
}

}  // namespace nybble
