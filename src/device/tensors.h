// Tensors wherever they are. A null device stands for the host.
#pragma once

#include "base/tensor.h"
#include "device/device.h"

namespace nybble {

const Device* device_of(const Tensor& tensor);
std::string describe(const Device* device);  // For messages.
Address address_of(const Tensor& tensor);
// Borrows host memory, and shares a buffer. Of an address that has both, the buffer is taken.
Tensor tensor_at(const Address& address, DType dtype, Shape shape);
Tensor allocate_tensor(const Device* device, DType dtype, Shape shape);  // Uninitialised.

// Each gives the tensor itself if it is there already.
Tensor moved_to(const Device* device, const Tensor& tensor);
inline Tensor on_host(const Tensor& tensor) { return moved_to(nullptr, tensor); }

// A tensor with memory of its own, which is complete when the queue has finished.
Tensor copied_to(const Device* device, const Tensor& tensor, Queue& queue);

}  // namespace nybble
