#include "runtime/speeds.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <mutex>

#include "backends/peaks.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/os/files.h"

namespace nybble {
namespace {

Speeds measure_speeds(const DeviceInfo& device) {
  constexpr double kWarmUpUs = 50'000;  // An idle device starts at a low clock.
  constexpr int64_t kPastMostCaches = 128 << 20;
  const BackendOptions options{.device = device.index, .threads = device.threads, .variant = device.variant};
  Speeds speeds;
  for (const PeakKernel& kernel : make_peak_kernels(device.backend, options, kPastMostCaches)) {
    if (kernel.resource != Resource::Float32 && kernel.resource != Resource::Memory) continue;
    double& best = kernel.resource == Resource::Float32 ? speeds.flops_per_us : speeds.bytes_per_us;
    const double end_us = steady_clock_us() + (kernel.resource == Resource::Float32 ? kWarmUpUs : 0);
    for (int turn = 0; turn < 2 || steady_clock_us() < end_us; ++turn) best = std::max(best, kernel.run());
  }
  return speeds;
}

Speeds stored_or_measured(const DeviceInfo& device, const std::optional<std::filesystem::path>& file) {
  Speeds speeds;
  if (file && std::ifstream(os::system_path(*file)) >> speeds.flops_per_us >> speeds.bytes_per_us &&
      speeds.flops_per_us > 0 && speeds.bytes_per_us > 0)
    return speeds;
  speeds = measure_speeds(device);
  try {
    if (file) make_folders(file->parent_path());
    if (file) write_file(*file, text("{} {}\n{}\n", speeds.flops_per_us, speeds.bytes_per_us, device.name));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next process measures again.
  }
  return speeds;
}

}  // namespace

Speeds speeds_of(const DeviceInfo& device) {
  static std::mutex mutex;
  static std::map<std::string, Speeds> known;
  const std::string name =
      text("{}-{}", device.backend,
           Key(device.name, device.driver, device.variant, device.threads).digest().hex());
  const std::scoped_lock lock(mutex);
  if (!known.contains(name)) {
    const auto folder = cache_folder();
    known.emplace(
        name, stored_or_measured(device, folder ? std::optional(*folder / "speeds" / name) : std::nullopt));
  }
  return known.at(name);
}

}  // namespace nybble
