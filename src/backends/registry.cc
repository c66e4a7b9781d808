#include "backends/registry.h"

#include <algorithm>
#include <array>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "backends/peaks.h"
#include "backends/reference/reference_backend.h"
#include "backends/vulkan/vulkan_backend.h"
#include "base/error.h"

namespace nybble {
namespace {

struct Entry {
  std::string_view name;
  std::vector<DeviceInfo> (*list)();  // Throws an Error that says why there is no device.
  std::shared_ptr<Backend> (*make)(const BackendOptions&);
  std::vector<PeakKernel> (*make_peaks)(const BackendOptions&, int64_t memory_bytes) = nullptr;
};

template <class Result, class... Arguments>
Result built_without_vulkan(Arguments...) {
  fail(ErrorKind::Device, "nybble was built without Vulkan");
}

constexpr std::array kBackends = {
    Entry{"reference", list_reference_devices, make_reference_backend},
    Entry{"cpu", list_cpu_devices, make_cpu_backend, make_cpu_peaks},
#ifdef NYBBLE_NO_VULKAN
    Entry{"vulkan", built_without_vulkan, built_without_vulkan},
#else
    Entry{"vulkan", list_vulkan_devices, make_vulkan_backend, make_vulkan_peaks},
#endif
    Entry{"cuda", list_cuda_devices, make_cuda_backend, make_cuda_peaks},
};

const Entry& entry_named(std::string_view name) {
  const auto* entry = std::ranges::find(kBackends, name, &Entry::name);
  if (entry == kBackends.end()) {
    fail(ErrorKind::InvalidArgument, "no backend is named '{}'; choose from auto, {}", name,
         join(backend_names(), ", "));
  }
  return *entry;
}

}  // namespace

std::string_view name_of(DeviceKind kind) {
  return kind == DeviceKind::Cpu ? "cpu" : kind == DeviceKind::Gpu ? "gpu" : "software";
}

std::vector<std::string> backend_names() {
  std::vector<std::string> names;
  for (const Entry& entry : kBackends) names.emplace_back(entry.name);
  return names;
}

BackendStatus probe_backend(std::string_view name) {
  const Entry& entry = entry_named(name);
  try {
    return {std::string(name), entry.list(), ""};
  } catch (const Error& error) {
    return {std::string(name), {}, error.what()};
  }
}

std::optional<DeviceInfo> real_gpu(const BackendOptions& options) {
  std::optional<DeviceInfo> found;
  for (const DeviceInfo& device : probe_backend("vulkan").devices) {
    if (device.kind == DeviceKind::Gpu &&
        (options.device ? *options.device == device.index : device.is_default))
      found = device;
  }
  return found;
}

std::shared_ptr<Backend> make_backend(std::string_view name, const BackendOptions& options) {
  if (options.threads < 0)
    fail(ErrorKind::InvalidArgument, "threads must not be negative, but is {}", options.threads);
  if (options.accelerator) {
    if (name != "auto" && name != "vulkan")
      fail(ErrorKind::InvalidArgument, "a Vulkan device was handed in, but the backend is '{}'", name);
    name = "vulkan";
  }
  if (name == "auto") name = real_gpu(options) ? "vulkan" : "cpu";
  return entry_named(name).make(options);
}

std::shared_ptr<Backend> reopen_backend(const Backend& inherited, const BackendOptions& options) {
  std::shared_ptr<Backend> backend = make_backend(inherited.device().backend, options);
  if (is_inherited(*backend))
    fail(ErrorKind::Device, "{} cannot be used after a fork", backend->accelerator()->name());
  return backend;
}

std::vector<PeakKernel> make_peak_kernels(std::string_view backend, const BackendOptions& options,
                                          int64_t memory_bytes) {
  const auto make_peaks = entry_named(backend).make_peaks;
  return make_peaks != nullptr ? make_peaks(options, memory_bytes) : std::vector<PeakKernel>();
}

}  // namespace nybble
