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
  std::string max_size;
  bool asymmetric = false;
  bool symmetric = false;
  std::vector<std::string> shapes;
  SessionArguments session;
  quantize::Options options;
};

std::string in_decibels(double snr_db) { return snr_db == HUGE_VAL ? "exact" : text("{:.1f} dB", snr_db); }

std::string in_bytes(int64_t size) {
  const auto real = static_cast<double>(size);
  return size < 1'000'000 ? text("{:.1f} kB", real / 1e3) : text("{:.1f} MB", real / 1e6);
}

std::string what_was_measured(const quantize::Report& report) {
  using enum quantize::MeasuredOn;
  switch (report.measured_on) {
    case HeldOut:
      return text("{} of the {} samples, which were kept out of calibration", report.measured_samples,
                  report.calibration_samples);
    case Calibration:
      return "the calibration samples, which flatters it; give four or more to have some kept apart";
    case GeneratedText: return "text that the model wrote, apart from the text that calibrated it";
    default: return "generated inputs, which can mislead; --calibration measures it on yours";
  }
}

void print_fidelity(const QuantizeArguments& arguments, const quantize::Report& report) {
  const std::optional<quantize::Fidelity>& fidelity = report.fidelity;
  print_table({{"", "Size", "Output SNR", "File"},
               {"before", in_bytes(report.bytes_before), "exact", arguments.model},
               {"after", in_bytes(report.bytes_after), fidelity ? in_decibels(fidelity->snr_db) : "unknown",
                arguments.output}});
  if (!fidelity) return print_note("warning: the SNR could not be measured: " + report.unmeasured_because);
  print_line(text("The SNR is that of output '{}', on {}.", fidelity->output, what_was_measured(report)));
  if (fidelity->kl_divergence) {
    print_line(text("Output '{}' has a KL divergence of {:.4f}, and {:.1f}% of its top choices agree.",
                    fidelity->logits, *fidelity->kl_divergence, 100 * *fidelity->top_agreement));
  }
}

void print_layer_list(const std::string& heading, const Table& rows) {
  if (rows.empty()) return;
  print_line();
  print_line(heading);
  print_table(rows, "  ");
}

void print_layers(const quantize::Report& report, bool is_int4) {
  Table worst, wide, spared, kept;
  for (const quantize::Layer& layer : report.layers) {
    if (!layer.kept_because.empty()) {
      kept.push_back({layer.name, layer.op_type, layer.kept_because});
    } else if (!layer.spared.empty()) {
      spared.push_back({layer.name, layer.op_type, layer.spared});
    } else if (is_int4 && layer.bits == 8) {
      wide.push_back({layer.name, layer.op_type});
    }
  }
  std::vector<quantize::Layer> layers = report.layers;
  std::erase_if(layers, [](const quantize::Layer& layer) { return !layer.kept_because.empty(); });
  std::ranges::stable_sort(layers, {}, &quantize::Layer::snr_db);
  for (const quantize::Layer& layer : std::span(layers).first(std::min(layers.size(), kListedLayers)))
    worst.push_back({layer.name, layer.op_type, in_decibels(layer.snr_db)});
  const std::string share =
      report.int8_share ? text(", with {:.0f}% of the multiply-adds in int8", 100 * *report.int8_share) : "";
  print_layer_list(
      text("Quantized {} of {} layers{}. Those that lose most, by the SNR of their own rounding:",
           layers.size(), report.layers.size(), share),
      worst);
  print_layer_list("Stored with 8 bits:", wide);
  print_layer_list("Spared in part:", spared);
  print_layer_list("Kept in float:", kept);
}

int run(const QuantizeArguments& arguments) {
  quantize::Options options = arguments.options;
  options.scheme = quantize::scheme_named(arguments.scheme);
  options.method = quantize::method_named(arguments.method);
  if (arguments.asymmetric || arguments.symmetric) options.symmetric = arguments.symmetric;
  const auto shapes = parse_shapes(arguments.shapes);
  options.session = arguments.session.options();
  // Calibration reads back every tensor, which takes away a GPU's advantage.
  if (options.session.backend == "auto") options.session.backend = "cpu";
  if (arguments.asymmetric && arguments.symmetric) throw UsageError("choose --symmetric or --asymmetric");
  try {
    if (!arguments.max_size.empty()) options.max_size = quantize::parse_size(arguments.max_size);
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
  print_fidelity(arguments, report);
  print_layers(report, options.scheme == quantize::Scheme::Int4);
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
       {"--symmetric", "Give none a zero point, even where --max-size has room", &arguments->symmetric},
       {"--max-size", "For int4: the most accurate model of at most this size, such as 106MB",
        &arguments->max_size},
       {"--quick", "Only round: no generated text, error compensation or search for sensitive layers",
        &options.quick},
       {"--force", "Write the model even if it is ruined or unchanged", &options.force},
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
