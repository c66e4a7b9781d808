// The library's two entry points, and the devices that it offers.
#include <algorithm>

#include "backends/registry.h"
#include "ort_plugin/allocator.h"
#include "ort_plugin/provider.h"

namespace nybble::ort_plugin {
namespace {

// Best first, since a session that is given several takes the first. A software driver comes after the CPU.
std::vector<DeviceInfo> offered_devices() {
  std::vector<DeviceInfo> devices = probe_backend("vulkan").devices;
  const auto software = std::ranges::stable_partition(
      devices, [](const DeviceInfo& device) { return device.kind == DeviceKind::Gpu; });
  devices.insert(software.begin(), probe_backend("cpu").devices.at(0));
  return devices;
}

struct HardwareRelease {
  void operator()(OrtHardwareDevice* device) const { Ort::GetEpApi().ReleaseHardwareDevice(device); }
};

class Factory : public OrtEpFactory {
 public:
  Factory();

 private:
  // ONNX Runtime finds GPUs by other means than Vulkan, and misses them in a container, so the plugin
  // describes its own. A software driver counts as a CPU, so that no policy that prefers GPUs picks it.
  const OrtHardwareDevice* describe_hardware(const DeviceInfo& device, const Ort::KeyValuePairs& metadata) {
    const auto type = device.kind == DeviceKind::Gpu ? OrtHardwareDeviceType_GPU : OrtHardwareDeviceType_CPU;
    OrtHardwareDevice* hardware = nullptr;
    Ort::ThrowOnError(
        Ort::GetEpApi().CreateHardwareDevice(type, kVendorId, device.index, "nybble", metadata, &hardware));
    return hardware_.emplace_back(hardware).get();
  }

  // `host` is ONNX Runtime's own description of the CPU, or null.
  OrtEpDevice* offer(const DeviceInfo& device, const OrtHardwareDevice* host) {
    const Ort::KeyValuePairs metadata({{"backend", device.backend},
                                       {"index", std::to_string(device.index)},
                                       {"kind", std::string(name_of(device.kind))},
                                       {"name", device.name}});
    const bool is_cpu = device.kind == DeviceKind::Cpu;
    Ort::ConstHardwareDevice hardware(is_cpu && host != nullptr ? host : describe_hardware(device, metadata));
    Ort::EpDevice offered(*this, hardware, metadata.GetConst());
    if (!is_cpu) {
      const Ort::MemoryInfo& memory =
          memories_.emplace_back("nybble", OrtMemoryInfoDeviceType_GPU, kVendorId, device.index,
                                 OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator);
      Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(offered, memory));
    }
    return offered.release();
  }

  size_t offer_all(std::span<const OrtHardwareDevice* const> found, std::span<OrtEpDevice*> offered) {
    const auto host = std::ranges::find(found, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
    // Where there is no room for all, the CPU keeps its place.
    while (devices_.size() > std::max<size_t>(offered.size(), 1))
      devices_.erase(devices_.end() - (devices_.back().kind == DeviceKind::Cpu ? 2 : 1));
    const size_t count = std::min(devices_.size(), offered.size());
    for (size_t i = 0; i < count; ++i) offered[i] = offer(devices_[i], host != found.end() ? *host : nullptr);
    return count;
  }

  const DeviceInfo& device_described_by(Ort::ConstKeyValuePairs metadata) const {
    const auto fields = metadata.GetKeyValuePairs();
    for (const DeviceInfo& device : devices_) {
      if (fields.at("backend") == device.backend && fields.at("index") == std::to_string(device.index))
        return device;
    }
    fail(ErrorKind::InvalidArgument, "the device is not one that {} offered", kProviderName);
  }

  std::vector<DeviceInfo> devices_ = offered_devices();
  std::vector<std::unique_ptr<OrtHardwareDevice, HardwareRelease>> hardware_;
  std::vector<Ort::MemoryInfo> memories_;
};

Factory::Factory() : OrtEpFactory{ORT_API_VERSION} {
  GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  GetVendor = [](const OrtEpFactory*) noexcept { return "nybble"; };
  GetVendorId = [](const OrtEpFactory*) noexcept { return kVendorId; };
  GetVersion = [](const OrtEpFactory*) noexcept { return NYBBLE_VERSION; };
  GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, size_t found_count,
                           OrtEpDevice** offered, size_t room, size_t* count) noexcept {
    return guarded(
        [&] { *count = static_cast<Factory*>(self)->offer_all({found, found_count}, {offered, room}); });
  };
  CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const* metadata,
                size_t, const OrtSessionOptions* options, const OrtLogger* logger,
                OrtEp** provider) noexcept {
    return guarded([&] {
      *provider = std::make_unique<Provider>(
                      static_cast<Factory*>(self)->device_described_by(Ort::ConstKeyValuePairs(metadata[0])),
                      options, logger)
                      .release();
    });
  };
  ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
  CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                       OrtAllocator** allocator) noexcept {
    return guarded(
        [&] { *allocator = info != nullptr ? std::make_unique<Allocator>(info).release() : nullptr; });
  };
  ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
    delete static_cast<Allocator*>(allocator);
  };
  CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
    return guarded([&] { *transfer = data_transfer(); });
  };
  IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
}

}  // namespace
}  // namespace nybble::ort_plugin

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
#ifdef _WIN32
#define NYBBLE_EXPORT __declspec(dllexport)
#else
#define NYBBLE_EXPORT [[gnu::visibility("default")]]
#endif

extern "C" NYBBLE_EXPORT OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                                      OrtEpFactory** factories, size_t room, size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "nybble needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  return nybble::ort_plugin::guarded([&] {
    *count = 0;
    if (room > 0) factories[(*count)++] = new nybble::ort_plugin::Factory();
  });
}

extern "C" NYBBLE_EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<nybble::ort_plugin::Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
