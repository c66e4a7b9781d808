#include "device/tensors.h"

namespace nybble {

const Device* device_of(const Tensor& tensor) {
  return tensor.buffer() ? &tensor.buffer()->device() : nullptr;
}

std::string describe(const Device* device) { return device != nullptr ? device->name() : "the host"; }

Address address_of(const Tensor& tensor) {
  return {const_cast<std::byte*>(tensor.data()), tensor.buffer(), tensor.offset()};
}

Tensor tensor_at(const Address& address, DType dtype, Shape shape) {
  if (address.buffer) return {dtype, std::move(shape), address.buffer, address.offset};
  return {dtype, std::move(shape), address.host, nullptr};
}

Tensor allocate_tensor(const Device* device, DType dtype, Shape shape) {
  if (device == nullptr) return {dtype, std::move(shape)};
  std::shared_ptr<Buffer> buffer = device->allocate(element_count(shape) * size_of(dtype));
  return {dtype, std::move(shape), std::move(buffer), 0};
}

Tensor copied_to(const Device* device, const Tensor& tensor, Queue& queue) {
  Tensor copy = allocate_tensor(device, tensor.dtype(), tensor.shape());
  queue.copy(address_of(copy), address_of(tensor), tensor.byte_size());
  return copy;
}

Tensor moved_to(const Device* device, const Tensor& tensor) {
  const Device* source = device_of(tensor);
  if (source == device) return tensor;
  if (source != nullptr && device != nullptr) return moved_to(device, on_host(tensor));
  Tensor copy;
  (device != nullptr ? device : source)->with_queue([&](Queue& queue) {
    copy = copied_to(device, tensor, queue);
  });
  return copy;
}

}  // namespace nybble
