#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "python/bindings.h"

namespace nybble::python {
namespace {

// Warnings wait until the GIL is held again: taking it under the session's lock could deadlock.
struct BoundSession {
  std::mutex mutex;
  std::vector<std::string> warnings;
  std::optional<Session> session;
};

void construct(BoundSession* self, nb::handle source, const std::string& backend, std::optional<int> device,
               int threads, bool strict, bool fast, const std::string& variant) {
  SessionOptions options{
      {device, threads, fast ? Precision::Fast : Precision::Exact, variant}, backend, strict};
  options.warn = [self](const std::string& message) {
    const std::scoped_lock lock(self->mutex);
    self->warnings.push_back(message);
  };
  onnx::Model model = model_from(source);
  const WithoutGil released;
  new (self) BoundSession();
  try {
    self->session.emplace(std::move(model), options);
  } catch (...) {
    self->~BoundSession();
    throw;
  }
}

nb::list take_warnings(BoundSession& self) {
  nb::list messages;
  const std::scoped_lock lock(self.mutex);
  for (const std::string& message : std::exchange(self.warnings, {})) messages.append(string_from(message));
  return messages;
}

nb::list run(const BoundSession& self, const nb::dict& arrays) {
  const Feeds feeds = feeds_from(arrays);
  std::vector<Tensor> outputs;
  {
    const WithoutGil released;
    outputs = self.session->run(feeds);
  }
  nb::list results;
  for (const Tensor& output : outputs) results.append(array_from(output));
  return results;
}

nb::list describe(const std::vector<onnx::ValueInfo>& infos) {
  nb::list described;
  for (const onnx::ValueInfo& info : infos) {
    nb::list shape;
    for (const auto& [size, name] : info.shape.value_or(std::vector<onnx::Dimension>())) {
      shape.append(size >= 0 ? nb::int_(size) : name.empty() ? nb::none() : nb::object(string_from(name)));
    }
    const auto dtype = dtype_numbered(info.data_type);
    described.append(
        nb::make_tuple(string_from(info.name), string_from(dtype ? name_of(*dtype) : "undefined"), shape));
  }
  return described;
}

std::shared_ptr<const Program> program_of(const BoundSession& self) {
  const WithoutGil released;
  return self.session->program();
}

// None if the weights are in other files.
nb::object model_bytes(const BoundSession& self) {
  const onnx::Model& model = self.session->model();
  for (const auto& file : model.files) file->require_unchanged();
  if (model.files.size() > 1) return nb::none();
  return nb::bytes(model.wire.data(), model.wire.size());
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<BoundSession>(module, "Session")
      .def("__init__", construct, nb::arg("source"), nb::arg("backend"), nb::arg("device").none(),
           nb::arg("threads"), nb::arg("strict"), nb::arg("fast"), nb::arg("variant"))
      .def("run", run)
      .def("take_warnings", take_warnings)
      .def("placement", [](const BoundSession& self) { return list_from(program_of(self)->placement()); })
      .def("model_bytes", model_bytes)
      .def("device", [](const BoundSession& self) { return dict_from(self.session->device()); })
      .def("graph",
           [](const BoundSession& self) { return string_from(to_string(program_of(self)->graph())); })
      .def("inputs", [](const BoundSession& self) { return describe(self.session->inputs()); })
      .def("optional_inputs",
           [](const BoundSession& self) { return describe(self.session->optional_inputs()); })
      .def("outputs", [](const BoundSession& self) { return describe(self.session->outputs()); });
}

}  // namespace nybble::python
