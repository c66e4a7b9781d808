#include "quantize/verdict.h"

#include <algorithm>
#include <tuple>

#include "quantize/statistics.h"

namespace nybble::quantize {
namespace {

constexpr double kRuinousNoise = 0.25;  // 6 dB, or a cosine of 0.87.
// Four bits cost a small language model this much, and it still writes well. Eight should cost next to
// nothing.
constexpr double kRuinousDivergenceAt4Bits = 1;
constexpr double kRuinousDivergenceAt8Bits = 0.3;
constexpr size_t kCulpritsNamed = 3;

std::string culprits_of(std::vector<Layer> layers) {
  std::erase_if(layers, [](const Layer& layer) { return !layer.kept_because.empty(); });
  std::ranges::stable_sort(layers, {},
                           [](const Layer& layer) { return std::tuple(-layer.damage, layer.snr_db); });
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(layers.size(), kCulpritsNamed); ++i)
    names.push_back(text("'{}'", layers[i].name));
  return join(names, ", ");
}

std::string remedies_for(const Options& options) {
  const std::string first = options.quick ? "leaving out --quick, " : "";
  if (options.scheme == Scheme::StaticInt8)
    return first +
           "more calibration data like the real inputs, --exclude, --min-snr or the scheme dynamic_int8";
  if (options.scheme == Scheme::DynamicInt8) return "--exclude or --min-snr";
  return first + "a larger --max-size, --exclude, --min-snr or the scheme dynamic_int8";
}

std::string why_no_layers(const onnx::Model& source, const Options& options) {
  const auto& nodes = source.graph.nodes;
  if (any_node(nodes, [](const onnx::NodeProto& node) {
        return node.op_type == "MatMulNBits" || node.op_type == "DequantizeLinear" ||
               node.op_type.starts_with("QLinear") || node.op_type.ends_with("Integer");
      }))
    return "it is quantized already; start from the float model";
  if (options.scheme == Scheme::StaticInt8)
    return "it has no Conv, MatMul, Gemm or other layer in float32 that the scheme covers";
  const bool convolves = any_node(nodes, [](const onnx::NodeProto& node) { return node.op_type == "Conv"; });
  return text("it has no MatMul, Gemm or embedding with a constant matrix in float32, float16 or bfloat16{}",
              convolves ? "; static_int8 covers its convolutions" : "");
}

}  // namespace

std::string why_unchanged(const Report& report, const onnx::Model& source, const Options& options) {
  if (std::ranges::any_of(report.layers, [](const Layer& layer) { return layer.kept_because.empty(); }))
    return "";
  return text("{} quantized nothing in {}: {}", name_of(options.scheme), source.label,
              report.layers.empty() ? why_no_layers(source, options)
                                    : text("every layer stays in float, such as '{}' ({})",
                                           report.layers[0].name, report.layers[0].kept_because));
}

std::string why_ruined(const Report& report, double own_noise, const Options& options) {
  // Noise is nothing like a model's real inputs, and misleads in both directions.
  if (!report.fidelity || report.measured_on == MeasuredOn::GeneratedInputs) return "";
  const Fidelity& fidelity = *report.fidelity;
  const double most = options.scheme == Scheme::Int4 ? kRuinousDivergenceAt4Bits : kRuinousDivergenceAt8Bits;
  std::string evidence;
  if (own_noise == 0 && fidelity.kl_divergence.value_or(0) > most) {
    evidence = text(
        "'{}' has a KL divergence of {:.2f}, and {:.0f}% of its top classes agree with the float model's",
        fidelity.logits, *fidelity.kl_divergence, 100 * *fidelity.top_agreement);
  } else if (fidelity.noise > kRuinousNoise + 2 * own_noise) {
    evidence = text("the SNR of '{}' is {:.1f} dB", fidelity.output,
                    std::min(fidelity.snr_db, decibels_of_noise_share(fidelity.noise)));
  } else {
    return "";
  }
  return text("{} ruins this model: {}. The layers that lose most are {}. Try {}", name_of(options.scheme),
              evidence, culprits_of(report.layers), remedies_for(options));
}

}  // namespace nybble::quantize
