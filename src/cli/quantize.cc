#include <algorithm>
#include <cmath>

#include "cli/shared_options.h"
#include "cli/terminal.h"
#include "harness/staged_progress.h"
#include "quantize/quantizer.h"

namespace nybble::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;

constexpr size_t kListedLayers = 5;

struct QuantizeArguments {
  std::string model;
  std::string output;
  std::string scheme;
  std::string method = "mse";
  std::string calibration;
  bool asymmetric = false;
  std::vector<std::string> shapes;
  SessionArguments session;
  quantize::Options options;
};

std::string in_decibels(double snr_db) { return snr_db == HUGE_VAL ? "exact" : text("{:.1f} dB", snr_db); }

std::string in_bytes(int64_t size) {
  const auto real = static_cast<double>(size);
  return size < 1'000'000 ? text("{:.1f} kB", real / 1e3) : text("{:.1f} MB", real / 1e6);
}

void print_report(const QuantizeArguments& arguments, const quantize::Report& report) {
  print_table({{"", "Size", "Output SNR", "File"},
               {"before", in_bytes(report.bytes_before), "exact", arguments.model},
               {"after", in_bytes(report.bytes_after),
                report.snr_db ? in_decibels(*report.snr_db) : "unknown", arguments.output}});
  if (!report.snr_db) {
    print_note("warning: the SNR could not be measured: " + report.unmeasured_because);
  } else if (report.calibration_samples == 0) {
    print_line("The SNR is measured on generated inputs; --calibration measures it on yours.");
  } else {
    print_line(text("The SNR is measured on {} of {} calibration samples.", report.measured_samples,
                    report.calibration_samples));
  }

  std::vector<quantize::Layer> layers = report.layers;
  std::ranges::stable_sort(layers, {}, &quantize::Layer::snr_db);
  Table quantized;
  Table kept;
  for (const quantize::Layer& layer : layers) {
    const bool is_kept = !layer.kept_because.empty();
    (is_kept ? kept : quantized)
        .push_back({layer.name, layer.op_type, is_kept ? layer.kept_because : in_decibels(layer.snr_db)});
  }
  if (quantized.empty()) {
    print_note(text("warning: {} quantized nothing in this model", arguments.scheme));
  } else {
    print_line();
    print_line(text("Quantized {} of {} layers. Those that lose most, by the SNR of their own rounding:",
                    quantized.size(), layers.size()));
    quantized.resize(std::min(quantized.size(), kListedLayers));
    print_table(quantized, "  ");
  }
  if (kept.empty()) return;
  print_line();
  print_line("Kept in float:");
  print_table(kept, "  ");
}

int run(const QuantizeArguments& arguments) {
  quantize::Options options = arguments.options;
  options.scheme = quantize::scheme_named(arguments.scheme);
  options.method = quantize::method_named(arguments.method);
  options.symmetric = !arguments.asymmetric;
  const auto shapes = parse_shapes(arguments.shapes);
  options.session = arguments.session.options();
  // Calibration reads back every tensor, which takes away a GPU's advantage.
  if (options.session.backend == "auto") options.session.backend = "cpu";
  try {
    options.validate(!arguments.calibration.empty());
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  onnx::Model model = onnx::read_model(arguments.model);
  apply_shapes(shapes, model);  // Only for measuring: the file keeps what it declares.
  std::optional<quantize::Samples> calibration;
  if (!arguments.calibration.empty())
    calibration = quantize::samples_from_path(arguments.calibration, options.session.warn);

  harness::StagedProgress progress;
  options.progress = std::bind_front(&harness::StagedProgress::show, &progress);
  const quantize::Report report =
      quantize::quantize_to_file(std::move(model), arguments.output, options, calibration);
  progress.clear();
  print_report(arguments, report);
  return 0;
}

}  // namespace

Command quantize_command() {
  const auto arguments = std::make_shared<QuantizeArguments>();
  quantize::Options& options = arguments->options;
  Command command{
      "quantize",
      "Quantize a float model",
      {{"model", "An ONNX file", &arguments->model, true},
       {"-o,--output", "The ONNX file to write", &arguments->output, true},
       {"--scheme", "What is quantized, and to what", &arguments->scheme, true, quantize::kSchemeNames},
       {"--calibration", "A folder of .npy or .npz files, one sample each; static_int8 needs it",
        &arguments->calibration},
       {"--method", "How ranges are chosen; mse (the default) searches for the least error",
        &arguments->method, false, quantize::kMethodNames},
       {"--percentile", "For that method; 99.999 by default", &options.percentile},
       {"--group-size", "Weights that share a scale: 16, 32 (the default), 64, 128 or 256",
        &options.group_size},
       {"--asymmetric", "Give each int4 group a zero point", &arguments->asymmetric},
       {"--int8-activations", "Let runtimes quantize the inputs of int4 products, which is faster",
        &options.int8_activations},
       {"--min-snr", "Keep the most sensitive layers in float until the output's SNR is this many dB",
        &options.min_snr_db},
       {"--exclude", "Keep the nodes with this name or glob in float", &options.exclude},
       {"--external-data", "Write the weights to OUTPUT.data even below 2 GB", &options.external_data},
       shape_option(arguments->shapes)},
      [arguments] { return run(*arguments); }};
  arguments->session.declare(command.options);
  return command;
}

}  // namespace nybble::cli
