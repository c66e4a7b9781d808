#include "generate/decoder.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/unicode.h"
#include "python/bindings.h"

namespace nybble::python {
namespace {

using Tokens = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Warnings are added to `warnings` once the GIL is held again.
void open_decoder(Decoder* self, nb::handle source, const std::string& backend, std::optional<int> device,
                  int threads, bool strict, bool fast, const std::string& variant, int64_t max_length,
                  bool all_logits, nb::list warnings) {
  std::vector<std::string> messages;
  const DecoderOptions options{{{device, threads, fast ? Precision::Fast : Precision::Exact, variant},
                                backend,
                                strict,
                                [&](const std::string& message) { messages.push_back(message); }},
                               max_length,
                               all_logits};
  const onnx::Model model = model_from(source);
  {
    const WithoutGil released;
    new (self) Decoder(model, options);
  }
  for (const std::string& message : messages) warnings.append(string_from(printable(message)));
}

nb::tuple step(Decoder& self, const Tokens& tokens) {
  Tensor logits;
  {
    const WithoutGil released;
    logits = self.step({tokens.data(), tokens.size()});
  }
  return array_from(logits);
}

// Takes the step, and gives the name, bytes and microseconds of each launch.
nb::list profile(Decoder& self, const Tokens& tokens) {
  std::vector<ProfiledLaunch> launches;
  {
    const WithoutGil released;
    self.step({tokens.data(), tokens.size()}, &launches);
  }
  nb::list entries;
  for (const ProfiledLaunch& entry : launches)
    entries.append(nb::make_tuple(entry.launch.name, entry.launch.work.bytes, entry.time.duration_us));
  return entries;
}

}  // namespace

void bind_decoder(nb::module_& module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;  // Another thread's step may hold the lock.
  nb::class_<Decoder>(module, "Decoder")
      .def("__init__", open_decoder, nb::arg("source"), nb::arg("backend"), nb::arg("device").none(),
           nb::arg("threads"), nb::arg("strict"), nb::arg("fast"), nb::arg("variant"), nb::arg("max_length"),
           nb::arg("all_logits"), nb::arg("warnings"))
      .def("step", step)
      .def("profile", profile)
      .def("rewind", &Decoder::rewind, Released())
      .def("length", &Decoder::length, Released())
      .def("max_length", &Decoder::max_length)
      .def("vocabulary_size", &Decoder::vocabulary_size)
      .def("placement", [](const Decoder& self) { return list_from(self.program().placement()); })
      .def("device", [](const Decoder& self) { return dict_from(self.program().backend().device()); })
      .def("graph", [](const Decoder& self) { return string_from(to_string(self.program().graph())); });
}

}  // namespace nybble::python
