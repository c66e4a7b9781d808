#include "training/cuda/device.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/own_folder.h"
#include "base/process.h"
#include "base/shared_library.h"

namespace nybble::cuda {
namespace {

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::filesystem::path module_path() {
  if (const auto given = path_variable("NYBBLE_CUDA_MODULE")) return *given;
  const std::string file = shared_library_name("nybble_cuda");
  const std::filesystem::path folder = own_folder();
  for (const std::filesystem::path& path : {folder / file, folder.parent_path() / "lib" / file}) {
    if (std::error_code ignored; path.is_absolute() && std::filesystem::exists(path, ignored)) return path;
  }
  fail(ErrorKind::Device, "{} was not found; nybble builds it only where there is nvcc", file);
}

const Module& loaded_module() {
  static const Module* const loaded = [] {
    const std::filesystem::path path = module_path();
    void* entry = find_library_symbol(path, kModuleEntry);
    if (entry == nullptr)
      fail(ErrorKind::Device, "{} cannot be loaded as the CUDA module of this version of nybble",
           path.string());
    return reinterpret_cast<ModuleEntry>(entry)();
  }();
  return *loaded;
}

int count_devices() {
  int count = 0;
  if (const Failure failure = loaded_module().count_devices(count))
    fail(ErrorKind::Device, "no NVIDIA GPU with a driver for the CUDA module was found ({})", failure);
  if (count == 0) fail(ErrorKind::Device, "no NVIDIA GPU was found");
  return count;
}

DeviceDescription describe(int index) {
  DeviceDescription description;
  if (const Failure failure = loaded_module().describe(index, description))
    fail(ErrorKind::Device, "cannot query CUDA device {}: {}", index, failure);
  return description;
}

}  // namespace

Path path_named(std::string_view name) {
  if (name.empty()) name = setting("NYBBLE_CUDA_VARIANT");
  if (name.empty()) return Path::Auto;
  const auto* found = std::ranges::find(kPathNames, name);
  if (found == kPathNames.end()) {
    fail(ErrorKind::InvalidArgument, "cuda has no variant '{}'; choose from {}", name,
         join(std::vector<std::string>(kPathNames.begin(), kPathNames.end()), ", "));
  }
  return static_cast<Path>(found - kPathNames.begin());
}

std::vector<DeviceDescription> describe_devices() {
  std::vector<DeviceDescription> descriptions(count_devices());
  for (int index = 0; index < std::ssize(descriptions); ++index) descriptions[index] = describe(index);
  return descriptions;
}

const Device& Device::open(int index) {
  static std::mutex mutex;
  static auto& devices = *new std::map<int, Device>;  // Other threads may outlive static destructors.
  const std::scoped_lock lock(mutex);
  const auto found = devices.find(index);
  return (found != devices.end() ? found : devices.emplace(index, Device(index)).first)->second;
}

Device::Device(int index) : module_(loaded_module()), index_(index) {
  if (const int count = count_devices(); index < 0 || index >= count)
    fail(ErrorKind::InvalidArgument, "there is no CUDA device {}; the last is {}", index, count - 1);
  description_ = describe(index);
  target_ = {.multiprocessors = description_.multiprocessors,
             .cache_bytes = description_.cache_bytes,
             .path = path_named("")};
  check(module_.load_kernels(index, target_.residency), "load the kernels");
  // Earlier drivers do not allow it in graphs.
  target_.starts_launches_early = target_.largest_cluster() > 1 && description_.driver >= 12030;
}

Target Device::target_for(std::string_view path_name) const {
  Target target = target_;
  target.path = path_named(path_name);
  return target;
}

void Device::check(Failure failure, std::string_view attempt) const {
  if (failure == nullptr) return;
  fail(ErrorKind::Device, "CUDA device {} ({}) cannot {}: {}", index_, std::string_view(description_.name),
       attempt, failure);
}

}  // namespace nybble::cuda
