// All that nybble asks of the CUDA module, a library of its own that holds the kernels and CUDA's runtime.
#pragma once

#include "training/cuda/launch.h"
#include "training/norm.h"

namespace nybble::cuda {

struct DeviceDescription {
  char name[256] = {};
  int capability = 0;  // 90 for 9.0.
  int driver = 0;      // 13000 for CUDA 13.0.
  int multiprocessors = 0;
  int64_t cache_bytes = 0;
  bool emulated = false;
};

enum class Handle { Memory, Stream, Event, Graph };

// Null for success, else CUDA's words for what went wrong.
using Failure = const char*;

// Every call leaves the thread's current device as it found it.
class Module {
 public:
  virtual Failure count_devices(int& count) const = 0;
  virtual Failure describe(int device, DeviceDescription& description) const = 0;
  // Fails if there is no code for the device. Unlike the two above, it opens the device.
  virtual Failure load_kernels(int device, Residency& residency) const = 0;
  virtual Failure launch(int device, void* stream, const KernelLaunch&, const NormForward&) const = 0;
  virtual Failure launch(int device, void* stream, const KernelLaunch&, const NormBackward&) const = 0;

  // The rest serve the backend, the benchmark and the tests.
  virtual Failure allocate(int device, int64_t bytes, void*& memory) const = 0;
  virtual Failure create_stream(int device, void*& stream) const = 0;
  virtual Failure create_event(int device, void*& event) const = 0;
  virtual void destroy(int device, Handle kind, void* handle) const = 0;
  virtual Failure copy(int device, void* stream, void* to, const void* from, int64_t bytes) const = 0;
  virtual Failure record(int device, void* stream, void* event) const = 0;
  virtual Failure synchronize(int device, void* stream) const = 0;
  virtual Failure elapsed(int device, void* start, void* end, float& milliseconds) const = 0;
  virtual Failure begin_capture(int device, void* stream) const = 0;
  virtual Failure end_capture(int device, void* stream, void*& graph, int64_t& nodes) const = 0;
  virtual Failure replay(int device, void* stream, void* graph) const = 0;

 protected:
  ~Module() = default;
};

// The module's one export. Its number changes with this header and the two that it includes.
constexpr char kModuleEntry[] = "nybble_cuda_module_2";
using ModuleEntry = const Module* (*)();

}  // namespace nybble::cuda
