#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "base/unicode.h"
#include "harness/staged_progress.h"
#include "python/bindings.h"
#include "quantize/quantizer.h"

namespace nybble::python {
namespace {

std::string path_from(const nb::bytes& encoded) { return {encoded.c_str(), encoded.size()}; }

quantize::Options options_from(const nb::dict& given) {
  quantize::Options options;
  options.scheme = quantize::scheme_named(nb::cast<std::string>(given["scheme"]));
  options.method = quantize::method_named(nb::cast<std::string>(given["method"]));
  auto read = [&]<class T>(const char* name, T& target) {
    if (!nb::try_cast(given[name], target)) throw nb::type_error(text("{} has the wrong type", name).c_str());
  };
  read("percentile", options.percentile);
  read("group_size", options.group_size);
  read("symmetric", options.symmetric);
  read("int8_activations", options.int8_activations);
  read("min_snr", options.min_snr_db);
  read("max_size", options.max_size);
  read("quick", options.quick);
  read("force", options.force);
  read("exclude", options.exclude);
  read("external_data", options.external_data);
  read("backend", options.session.backend);
  read("threads", options.session.threads);
  return options;
}

void warn_user(const std::string& message) {
  const nb::gil_scoped_acquire acquire;
  if (PyErr_WarnEx(PyExc_UserWarning, printable(message).c_str(), 2) != 0) throw nb::python_error();
}

// `next` returns a sample's arrays, or None at the end. They are copied: the caller may reuse them.
quantize::Samples samples_from(nb::handle next, int64_t count) {
  auto pull = [next, position = 0]() mutable -> std::optional<quantize::Sample> {
    const nb::gil_scoped_acquire acquire;
    const nb::object arrays = next();
    if (arrays.is_none()) return {};
    quantize::Sample sample{text("calibration sample {}", position++),
                            feeds_from(nb::cast<nb::dict>(arrays))};
    for (auto& [name, tensor] : sample.feeds) tensor = tensor.clone();
    return sample;
  };
  return {pull, count, warn_user};
}

nb::dict dict_from(const quantize::Report& report) {
  nb::list layers;
  for (const quantize::Layer& layer : report.layers) {
    const bool kept = !layer.kept_because.empty();
    layers.append(nb::make_tuple(string_from(layer.name), string_from(layer.op_type),
                                 kept ? std::nullopt : std::optional(layer.snr_db),
                                 string_from(layer.kept_because), string_from(layer.spared),
                                 kept ? std::nullopt : std::optional(layer.bits)));
  }
  nb::dict entry;
  entry["bytes_before"] = report.bytes_before;
  entry["bytes_after"] = report.bytes_after;
  const quantize::Fidelity fidelity = report.fidelity.value_or(quantize::Fidelity());
  entry["snr_db"] = report.fidelity ? std::optional(fidelity.snr_db) : std::nullopt;
  entry["output"] = string_from(fidelity.output);
  entry["kl_divergence"] = fidelity.kl_divergence;
  entry["top_agreement"] = fidelity.top_agreement;
  entry["int8_share"] = report.int8_share;
  entry["measured_samples"] = report.measured_samples;
  constexpr std::array kSources = {"held_out", "calibration", "generated_text", "generated_inputs"};
  entry["measured_on"] = kSources.at(static_cast<size_t>(report.measured_on));
  entry["unmeasured_because"] = string_from(report.unmeasured_because);
  entry["calibration_samples"] = report.calibration_samples;
  entry["layers"] = layers;
  return entry;
}

nb::dict run_quantizer(nb::handle source, const nb::bytes& output, nb::handle calibration, int64_t count,
                       const nb::dict& given) {
  quantize::Options options = options_from(given);
  options.session.warn = warn_user;
  std::optional<quantize::Samples> samples;
  if (nb::isinstance<nb::bytes>(calibration)) {
    samples = quantize::samples_from_path(path_from(nb::borrow<nb::bytes>(calibration)), warn_user);
  } else if (!calibration.is_none()) {
    samples = samples_from(calibration, count);
  }
  harness::StagedProgress progress;
  const bool shows_progress = nb::cast<bool>(given["progress"]);
  options.progress = [&](std::string_view stage, int64_t done, int64_t total) {
    if (shows_progress) progress.show(stage, done, total);
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  onnx::Model model = model_from(source);
  const std::string path = path_from(output);
  quantize::Report report;
  {
    const WithoutGil released;
    report = quantize::quantize_to_file(std::move(model), path, options, samples);
  }
  return dict_from(report);
}

}  // namespace

void bind_quantize(nb::module_& module) {
  module.def("quantize", run_quantizer, nb::arg("source"), nb::arg("output"), nb::arg("calibration").none(),
             nb::arg("count"), nb::arg("options"));
}

}  // namespace nybble::python
