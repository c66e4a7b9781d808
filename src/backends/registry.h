#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/backend.h"

namespace nybble {

struct BackendStatus {
  std::string name;
  std::vector<DeviceInfo> devices;
  std::string problem;  // Why there are no devices.
};

std::string_view name_of(DeviceKind kind);
std::vector<std::string> backend_names();
BackendStatus probe_backend(std::string_view name);
// The one that the options name, or else the best. Software does not count.
std::optional<DeviceInfo> real_gpu(const BackendOptions& options);
// With no model to choose by, "auto" is a real GPU if there is one, else the CPU.
std::shared_ptr<Backend> make_backend(std::string_view name, const BackendOptions& options);

// Whether its device was opened by the process that this one was forked from.
inline bool is_inherited(const Backend& backend) {
  return backend.accelerator() != nullptr && backend.accelerator()->is_inherited();
}
std::shared_ptr<Backend> reopen_backend(const Backend& inherited, const BackendOptions& options);

}  // namespace nybble
