#include "training/cuda/resources.h"

#include "base/text.h"

namespace nybble::cuda {

Owned allocate(const Device& device, int64_t bytes) {
  void* memory = nullptr;
  if (bytes > 0)
    device.check(device.module().allocate(device.index(), bytes, memory), text("allocate {} bytes", bytes));
  return {memory, {&device, Handle::Memory}};
}

Owned make_event(const Device& device) {
  void* event = nullptr;
  device.check(device.module().create_event(device.index(), event), "create an event");
  return {event, {&device, Handle::Event}};
}

double microseconds_between(const Owned& start, const Owned& end) {
  const Device& device = *start.get_deleter().device;
  float milliseconds = 0;
  device.check(device.module().elapsed(device.index(), start.get(), end.get(), milliseconds),
               "read its timer");
  return 1e3 * milliseconds;
}

Stream::Stream(const Device& device) : device_(device) {
  void* stream = nullptr;
  device.check(device.module().create_stream(device.index(), stream), "create a stream");
  stream_ = {stream, {&device, Handle::Stream}};
}

void Stream::copy(void* to, const void* from, int64_t bytes) const {
  if (bytes > 0) device_.check(device_.module().copy(device_.index(), handle(), to, from, bytes), "copy");
}

void Stream::record(const Owned& event) const {
  device_.check(device_.module().record(device_.index(), handle(), event.get()), "record an event");
}

void Stream::wait() const {
  device_.check(device_.module().synchronize(device_.index(), handle()), "finish its work");
}

CapturedGraph Stream::capture(const std::function<void()>& enqueue) const {
  device_.check(device_.module().begin_capture(device_.index(), handle()), "start a graph");
  CapturedGraph graph;
  auto finish = [&] {
    void* executable = nullptr;
    const Failure failure = device_.module().end_capture(device_.index(), handle(), executable, graph.nodes);
    graph.executable = {executable, {&device_, Handle::Graph}};
    return failure;
  };
  try {
    enqueue();
  } catch (...) {
    finish();
    throw;
  }
  device_.check(finish(), "finish a graph");
  return graph;
}

void Stream::replay(const CapturedGraph& graph) const {
  device_.check(device_.module().replay(device_.index(), handle(), graph.executable.get()), "launch a graph");
}

double Stream::time(const std::function<void()>& enqueue) const {
  const Owned start = make_event(device_);
  const Owned end = make_event(device_);
  record(start);
  enqueue();
  record(end);
  wait();
  return microseconds_between(start, end);
}

}  // namespace nybble::cuda
