#pragma once

#include "base/tensor.h"
#include "nybble/nybble.h"

// A tensor's `data` may point to one, so those that are alive are known, and a stale pointer is an error.
struct nybble_buffer {
  nybble_buffer(nybble::Tensor held, int32_t index);
  nybble_buffer(const nybble_buffer&) = delete;
  nybble_buffer& operator=(const nybble_buffer&) = delete;
  ~nybble_buffer();

  // Throws unless `data` points to a buffer on a device.
  static std::shared_ptr<nybble::Buffer> find(const void* data);

  nybble::Tensor memory;
  int32_t device_index;
};
