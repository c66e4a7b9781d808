#include "backends/registry.h"
#include "base/process.h"
#include "base/unicode.h"
#include "python/bindings.h"

namespace nybble::python {
namespace {

const char* exception_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::InvalidArgument: return "InvalidArgumentError";
    case ErrorKind::FileNotFound: return "MissingFileError";
    case ErrorKind::Io: return "FileError";
    case ErrorKind::InvalidModel: return "InvalidModelError";
    case ErrorKind::Unsupported: return "UnsupportedError";
    case ErrorKind::Device: return "DeviceError";
    default: return "Error";
  }
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("nybble.errors").attr(exception_name(error.kind()));
    PyErr_SetObject(type.ptr(), string_from(printable(error.what())).ptr());
  } catch (const Cancelled&) {
    if (PyErr_Occurred() == nullptr) throw;  // Else it is what the signal handler raised.
  }
}

// Each check waits for the GIL, which a busy Python thread keeps for 5 ms.
constexpr int kSignalCheckMs = 100;

bool must_stop(void* stop) {
  if (stop != nullptr && static_cast<StopFlag*>(stop)->is_set) return true;
  if (!is_main_thread()) return false;
  const nb::gil_scoped_acquire acquire;
  return PyErr_CheckSignals() != 0;
}

nb::list list_devices() {
  nb::list devices;
  for (const std::string& backend : backend_names()) {
    for (const DeviceInfo& device : probe_backend(backend).devices) devices.append(dict_from(device));
  }
  return devices;
}

}  // namespace

WithoutGil::WithoutGil(StopFlag* stop) : scope_(must_stop, stop, kSignalCheckMs) {}

nb::dict dict_from(const DeviceInfo& device) {
  nb::list variants;
  for (const std::string& variant : device.variants) variants.append(string_from(variant));
  nb::dict entry;
  entry["backend"] = string_from(device.backend);
  entry["index"] = device.index;
  entry["kind"] = string_from(name_of(device.kind));
  entry["name"] = string_from(device.name);
  entry["driver"] = string_from(device.driver);
  entry["variants"] = variants;
  return entry;
}

nb::list list_from(const std::vector<Placement>& placement) {
  nb::list nodes;
  for (const Placement& node : placement) {
    nb::dict entry;
    entry["name"] = string_from(node.name);
    entry["operator"] = string_from(node.op_type);
    entry["backend"] = string_from(node.backend);
    entry["reason"] = string_from(node.reason);
    entry["folded"] = node.folded;
    if (!node.body.empty()) entry["body"] = list_from(node.body);
    nodes.append(entry);
  }
  return nodes;
}

}  // namespace nybble::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature.
NB_MODULE(_native, module) {
  using namespace nybble::python;
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = NYBBLE_VERSION;
  module.def("devices", list_devices);
  bind_decoder(module);
  bind_norm(module);
  bind_ort(module);
  bind_quantize(module);
  bind_session(module);
  bind_tensor(module);
}
