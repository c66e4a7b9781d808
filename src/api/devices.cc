#include "api/devices.h"

#include <deque>

#include "api/boundary.h"
#include "backends/registry.h"

using namespace nybble;

api::DescribedDevice::DescribedDevice(DeviceInfo device) : device_(std::move(device)) {
  for (const std::string& variant : device_.variants) variants_.push_back(variant.c_str());
  info_ = {.backend = device_.backend.c_str(),
           .index = device_.index,
           .kind = device_.kind == DeviceKind::Cpu   ? NYBBLE_DEVICE_KIND_CPU
                   : device_.kind == DeviceKind::Gpu ? NYBBLE_DEVICE_KIND_GPU
                                                     : NYBBLE_DEVICE_KIND_SOFTWARE,
           .name = device_.name.c_str(),
           .driver = device_.driver.c_str(),
           .variants = variants_.data(),
           .variant_count = variants_.size()};
}

struct nybble_device_list {
  std::deque<api::DescribedDevice> devices;
};

nybble_status nybble_device_list_create(nybble_device_list** list) {
  return api::create(list, [] {
    auto made = std::make_unique<nybble_device_list>();
    for (const std::string& backend : backend_names()) {
      for (const DeviceInfo& device : probe_backend(backend).devices) made->devices.emplace_back(device);
    }
    return made;
  });
}

size_t nybble_device_list_count(const nybble_device_list* list) {
  return list == nullptr ? 0 : list->devices.size();
}

const nybble_device_info* nybble_device_list_get(const nybble_device_list* list, size_t index) {
  return index < nybble_device_list_count(list) ? list->devices[index].info() : nullptr;
}

void nybble_device_list_destroy(nybble_device_list* list) { delete list; }
