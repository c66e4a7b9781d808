#include "backends/registry.h"
#include "cli/command.h"
#include "cli/terminal.h"

namespace nybble::cli {
namespace {

int list_devices() {
  std::vector<std::vector<std::string>> rows = {{"Backend", "Device", "Kind", "Name", "Variants"}};
  std::vector<std::string> problems;
  for (const std::string& backend : backend_names()) {
    const BackendStatus status = probe_backend(backend);
    for (const DeviceInfo& device : status.devices) {
      const std::string name =
          device.driver.empty() ? device.name : text("{} ({})", device.name, device.driver);
      rows.push_back({backend, std::to_string(device.index), std::string(name_of(device.kind)), name,
                      join(device.variants, " ")});
    }
    if (status.devices.empty()) problems.push_back(text("{} is not available: {}", backend, status.problem));
  }
  print_table(rows);
  print_line();
  for (const std::string& problem : problems) print_line(problem);
  print_line(real_gpu({}) ? "auto takes vulkan or cpu, whichever is faster for the model" : "auto takes cpu");
  return 0;
}

}  // namespace

Command devices_command() { return {"devices", "List the backends and their devices", {}, list_devices}; }

}  // namespace nybble::cli
