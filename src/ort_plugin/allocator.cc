#include "ort_plugin/allocator.h"

#include <algorithm>
#include <utility>

#include "ort_plugin/device_memory.h"

namespace nybble::ort_plugin {
namespace {

// Device addresses, with the host memory that they refer to.
using Loans = std::vector<std::pair<void*, const void*>>;
thread_local std::optional<Loans> loans;

bool is_host(const OrtMemoryDevice* device) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
}

bool is_ours(const OrtMemoryDevice* device) {
  return !is_host(device) && Ort::GetEpApi().MemoryDevice_GetVendorId(device) == kVendorId;
}

bool can_copy(const OrtDataTransferImpl*, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
  return is_ours(from) ? is_ours(to) || is_host(to) : is_host(from) && is_ours(to);
}

void copy_value(Ort::ConstValue from, Ort::UnownedValue to) {
  const auto bytes = static_cast<int64_t>(from.GetTensorSizeInBytes());
  if (bytes == 0) return;
  const void* source = from.GetTensorRawData();
  void* destination = to.GetTensorMutableRawData();
  if (!is_in_device_memory(from)) {
    const Tensor borrowed(DType::U8, {bytes}, source, nullptr);
    if (loans) loans->emplace_back(destination, source);
    device_memory().write(destination, loans ? borrowed : borrowed.clone());
  } else if (is_in_device_memory(to)) {
    device_memory().copy(destination, source, bytes);
  } else {
    const Tensor fetched = device_memory().read(source, DType::U8, {bytes}, nullptr);
    std::copy_n(fetched.data(), bytes, static_cast<std::byte*>(destination));
  }
}

OrtStatus* copy_values(OrtDataTransferImpl*, const OrtValue** from, OrtValue** to, OrtSyncStream**,
                       size_t count) noexcept {
  return guarded([&] {
    for (size_t i = 0; i < count; ++i) copy_value(Ort::ConstValue(from[i]), Ort::UnownedValue(to[i]));
  });
}

}  // namespace

Allocator::Allocator(const OrtMemoryInfo* info) : OrtAllocator{ORT_API_VERSION}, memory_info(info) {
  Alloc = [](OrtAllocator*, size_t bytes) {
    void* address = nullptr;
    const Ort::Status ignored(guarded([&] { address = device_memory().allocate(bytes); }));
    return address;
  };
  Reserve = Alloc;
  Free = [](OrtAllocator*, void* address) { device_memory().free(address); };
  Info = [](const OrtAllocator* self) { return static_cast<const Allocator*>(self)->memory_info; };
}

void start_borrowing() { loans.emplace(); }

void stop_borrowing() {
  for (const auto& [address, source] : std::exchange(loans, {}).value_or(Loans()))
    device_memory().detach(address, source);
}

OrtDataTransferImpl* data_transfer() {
  static OrtDataTransferImpl transfer{ORT_API_VERSION, [](OrtDataTransferImpl*) noexcept {}, can_copy,
                                      copy_values};
  return &transfer;
}

bool is_in_device_memory(const OrtValue* value) {
  return is_ours(Ort::GetEpApi().Value_GetMemoryDevice(value));
}

}  // namespace nybble::ort_plugin
