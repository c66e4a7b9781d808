// Finds the CUDA module and opens its devices.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "training/cuda/module.h"
#include "training/cuda/plan.h"

namespace nybble::cuda {

constexpr std::array<std::string_view, 5> kPathNames = {"split", "block", "cluster", "grid", "auto"};

// An empty name stands for $NYBBLE_CUDA_VARIANT, and else for "auto".
Path path_named(std::string_view name);

// Opens none of them. Throws an error that says why, if there is none.
std::vector<DeviceDescription> describe_devices();

class Device {
 public:
  // Stays open for the life of the process. Any thread may call it.
  static const Device& open(int index);

  const Module& module() const { return module_; }
  int index() const { return index_; }
  const DeviceDescription& description() const { return description_; }
  const Target& target() const { return target_; }
  Target target_for(std::string_view path_name) const;

  // Throws if there was a failure. `attempt` continues "cannot".
  void check(Failure failure, std::string_view attempt) const;

  template <class Call>
  void launch(void* stream, const KernelLaunch& launch, const Call& call) const {
    check(module_.launch(index_, stream, launch, call), "launch a kernel");
  }

 private:
  explicit Device(int index);

  const Module& module_;
  int index_;
  DeviceDescription description_;
  Target target_;
};

}  // namespace nybble::cuda
