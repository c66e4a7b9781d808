// Rewrites a float ONNX model as a quantized one, and measures what that costs.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "quantize/fidelity.h"
#include "quantize/options.h"
#include "quantize/samples.h"

namespace nybble::quantize {

// A node, with the bias, batch norm and clamp that follow it.
struct Layer {
  std::string name;
  std::string op_type;
  std::vector<size_t> nodes;  // Positions in the source graph, its own first.
  double snr_db = 0;          // Of its own rounding alone, estimated.
  std::string kept_because;   // Why it stays in float; empty if it is quantized.
  std::string spared;         // What stays in float, if it is quantized only in part.
  int bits = 8;               // Of its weights.
  double damage = 0;          // What it adds to the output's noise, if a search has measured that.
};

// What the report's figures were measured on.
enum class MeasuredOn { HeldOut, Calibration, GeneratedText, GeneratedInputs };

struct Report {
  int64_t bytes_before = 0;
  int64_t bytes_after = 0;  // Once it is saved.
  std::optional<Fidelity> fidelity;
  std::string unmeasured_because;
  int64_t calibration_samples = 0;  // All that were given, with those that were held out.
  int64_t measured_samples = 0;
  MeasuredOn measured_on = MeasuredOn::GeneratedInputs;
  std::optional<double> int8_share;  // Of the multiply-adds of static_int8's layers.
  std::string problem;               // Why the model is of no use, and what to try; else empty.
  std::vector<Layer> layers;
};

struct Quantized {
  onnx::Model model;  // Shares the source's unchanged weights.
  Report report;
};

// Reads `calibration`, which only static_int8 requires, once.
Quantized quantize(onnx::Model source, const Options& options, const std::optional<Samples>& calibration);

// Throws if the report has a problem, unless that is forced. A failure leaves `output` as it was.
Report quantize_to_file(onnx::Model source, const std::filesystem::path& output, const Options& options,
                        const std::optional<Samples>& calibration);

}  // namespace nybble::quantize
