#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/unicode.h"
#include "device/tensors.h"
#include "onnx/metadata.h"
#include "python/bindings.h"

namespace nybble::python {
namespace {

// Warnings wait until the GIL is held again: taking it under the session's lock could deadlock.
struct BoundSession {
  std::mutex mutex;
  std::vector<std::string> warnings;
  std::optional<Session> session;
};

void open_session(BoundSession* self, nb::handle source, const std::string& backend,
                  std::optional<int> device, int threads, bool strict, bool fast,
                  const std::string& variant) {
  SessionOptions options{
      {device, threads, fast ? Precision::Fast : Precision::Exact, variant}, backend, strict};
  options.admits_containers = true;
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
  for (const std::string& message : std::exchange(self.warnings, {}))
    messages.append(string_from(printable(message)));
  return messages;
}

onnx::Datum datum_from(const std::string& name, nb::handle native) {
  if (native.is_none()) return {};
  if (!nb::isinstance<nb::list>(native)) return tensor_from(name, native);
  std::vector<Tensor> pieces;
  for (nb::handle piece : native) pieces.push_back(tensor_from(name, piece));
  return pieces;
}

nb::object native_from(const onnx::Datum& datum, bool on_device) {
  if (const auto* tensor = std::get_if<Tensor>(&datum))
    return on_device ? nb::cast(*tensor) : array_from(*tensor);
  if (std::holds_alternative<std::monostate>(datum)) return nb::none();
  nb::list pieces;
  for (const Tensor& piece : std::get<std::vector<Tensor>>(datum))
    pieces.append(native_from(piece, on_device));
  return pieces;
}

nb::list run(const BoundSession& self, const nb::dict& natives, bool on_device, StopFlag* stop) {
  std::map<std::string, onnx::Datum> data;
  for (auto [key, native] : natives) {
    const auto name = nb::cast<std::string>(key);
    data[name] = datum_from(name, native);
  }
  std::vector<onnx::Datum> outputs;
  {
    const WithoutGil released(stop);
    outputs = self.session->run_data(data, {.on_device = on_device});
  }
  nb::list results;
  for (const onnx::Datum& output : outputs) results.append(native_from(output, on_device));
  return results;
}

void prepare(const BoundSession& self, const std::map<std::string, Shape>& shapes) {
  const WithoutGil released;
  self.session->prepare(shapes);
}

Tensor to_device(const BoundSession& self, nb::handle native) {
  const Tensor given = tensor_from("array", native);
  const WithoutGil released;
  const Device* device = self.session->accelerator();
  return device == nullptr && !given.buffer() ? given.clone() : moved_to(device, given);
}

nb::tuple metadata(const BoundSession& self) {
  const onnx::Metadata all = onnx::metadata_of(self.session->model());
  nb::dict custom;
  for (const auto& [key, value] : all.custom) custom[string_from(key)] = string_from(value);
  return nb::make_tuple(string_from(all.producer), string_from(all.producer_version), string_from(all.domain),
                        string_from(all.description), string_from(all.graph_name),
                        string_from(all.graph_description), all.version, custom);
}

nb::list describe(const std::vector<onnx::ValueInfo>& infos) {
  nb::list described;
  for (const onnx::ValueInfo& info : infos) {
    const onnx::ValueInfo& tensor = info.piece ? *info.piece : info;
    nb::list shape;
    for (const auto& [size, name] : tensor.shape.value_or(std::vector<onnx::Dimension>())) {
      shape.append(size >= 0 ? nb::int_(size) : name.empty() ? nb::none() : nb::object(string_from(name)));
    }
    const auto dtype = dtype_numbered(tensor.data_type);
    described.append(nb::make_tuple(string_from(info.name),
                                    string_from(dtype ? name_of(*dtype) : "undefined"), shape,
                                    info.is_sequence, info.is_optional));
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
  nb::object bytes = nb::none();
  read_files(model.files, [&] {
    if (model.files.size() <= 1) bytes = nb::bytes(model.wire.data(), model.wire.size());
  });
  return bytes;
}

nb::list file_digests(const BoundSession& self) {
  nb::list digests;
  for (const auto& file : self.session->model().files) digests.append(string_from(file->digest()));
  return digests;
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<BoundSession>(module, "Session")
      .def("__init__", open_session, nb::arg("source"), nb::arg("backend"), nb::arg("device").none(),
           nb::arg("threads"), nb::arg("strict"), nb::arg("fast"), nb::arg("variant"))
      .def("run", run, nb::arg(), nb::arg(), nb::arg().none())
      .def("prepare", prepare)
      .def("to_device", to_device)
      .def("metadata", metadata)
      .def("take_warnings", take_warnings)
      .def("placement", [](const BoundSession& self) { return list_from(program_of(self)->placement()); })
      .def("model_bytes", model_bytes)
      .def("file_digests", file_digests)
      .def("device", [](const BoundSession& self) { return dict_from(self.session->device()); })
      .def("graph",
           [](const BoundSession& self) { return string_from(to_string(program_of(self)->graph())); })
      .def("inputs", [](const BoundSession& self) { return describe(self.session->inputs()); })
      .def("optional_inputs",
           [](const BoundSession& self) { return describe(self.session->optional_inputs()); })
      .def("inferred_outputs",
           [](const BoundSession& self, const std::map<std::string, int64_t>& sizes) {
             return describe(infer_outputs(self.session->model(), sizes));
           })
      .def("outputs", [](const BoundSession& self) { return describe(self.session->outputs()); });
}

}  // namespace nybble::python
