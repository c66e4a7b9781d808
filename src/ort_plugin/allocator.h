// DeviceMemory behind the interfaces through which ONNX Runtime allocates and copies.
#pragma once

#include "ort_plugin/api.h"

namespace nybble::ort_plugin {

struct Allocator : OrtAllocator {
  explicit Allocator(const OrtMemoryInfo* info);

  const OrtMemoryInfo* memory_info;
};

// Between these two, what this thread copies to the device is only referred to, so it must not change.
void start_borrowing();
void stop_borrowing();

OrtDataTransferImpl* data_transfer();
bool is_in_device_memory(const OrtValue* value);

}  // namespace nybble::ort_plugin
