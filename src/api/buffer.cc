// Memory on a session's device.
#include "api/buffer.h"

#include <mutex>
#include <unordered_set>

#include "api/boundary.h"
#include "api/session.h"
#include "api/tensors.h"
#include "device/tensors.h"

using namespace nybble;

namespace {

struct LiveBuffers {
  std::mutex mutex;
  std::unordered_set<const void*> all;
};

LiveBuffers& live_buffers() {
  static auto& buffers = *new LiveBuffers;  // Other threads may outlive static destructors.
  return buffers;
}

}  // namespace

nybble_buffer::nybble_buffer(Tensor held, int32_t index) : memory(std::move(held)), device_index(index) {
  const std::scoped_lock lock(live_buffers().mutex);
  if (memory.buffer()) live_buffers().all.insert(this);
}

nybble_buffer::~nybble_buffer() {
  const std::scoped_lock lock(live_buffers().mutex);
  live_buffers().all.erase(this);
}

std::shared_ptr<Buffer> nybble_buffer::find(const void* data) {
  const std::scoped_lock lock(live_buffers().mutex);
  if (!live_buffers().all.contains(data))
    fail(ErrorKind::InvalidArgument, "its data is no nybble_buffer on a device, or has been destroyed");
  return static_cast<const nybble_buffer*>(data)->memory.buffer();
}

nybble_status nybble_buffer_create(const nybble_session* session, size_t byte_count, nybble_buffer** buffer) {
  return api::create(buffer, [&] {
    const Device* device = api::required(session, "session")->device_for_tensors();
    if (byte_count > INT64_MAX) fail(ErrorKind::InvalidArgument, "no buffer has {} bytes", byte_count);
    return std::make_unique<nybble_buffer>(
        allocate_tensor(device, DType::U8, {static_cast<int64_t>(byte_count)}),
        session->session.device().index);
  });
}

nybble_tensor nybble_buffer_tensor(const nybble_buffer* buffer, nybble_dtype dtype, int32_t ndim,
                                   const int64_t* shape) {
  nybble_tensor tensor{nullptr, {NYBBLE_DEVICE_CPU, 0}, ndim, dtype, shape};
  if (buffer == nullptr) return tensor;
  tensor.data = const_cast<std::byte*>(buffer->memory.data());
  if (!buffer->memory.buffer()) return tensor;
  tensor.data = const_cast<nybble_buffer*>(buffer);
  tensor.device = {NYBBLE_DEVICE_VULKAN, buffer->device_index};
  return tensor;
}

void nybble_buffer_destroy(nybble_buffer* buffer) { delete buffer; }

nybble_status nybble_tensor_copy(const nybble_tensor* to, const nybble_tensor* from) {
  return api::guarded([&] {
    const api::View target = api::view_of(*api::required(to, "to"), "the target");
    const Tensor source = api::read_tensor(api::view_of(*api::required(from, "from"), "the source"));
    if (target.dtype != source.dtype() || target.shape != source.shape()) {
      fail(ErrorKind::InvalidArgument, "cannot copy {}{} to {}{}", name_of(source.dtype()),
           to_string(source.shape()), name_of(target.dtype), to_string(target.shape));
    }
    if (!target.buffer) return api::write_tensor(on_host(source), target);
    const Device& device = target.buffer->device();
    const Tensor reachable = device_of(source) == &device ? source : on_host(source);
    device.with_queue([&](Queue& queue) {
      queue.copy({nullptr, target.buffer, target.offset}, address_of(reachable), source.byte_size());
    });
  });
}
