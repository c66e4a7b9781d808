// Rewrites a float ONNX model as a quantized one, and measures what that costs.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "quantize/options.h"
#include "quantize/samples.h"

namespace nybble::quantize {

// A node, with the bias, batch norm and clamp that follow it. Layers are quantized or kept whole.
struct Layer {
  std::string name;
  std::string op_type;
  std::vector<size_t> nodes;  // Positions in the source graph, its own first.
  double snr_db = 0;          // Of its own rounding alone, estimated.
  std::string kept_because;   // Why it stays in float; empty if it is quantized.
};

struct Report {
  int64_t bytes_before = 0;
  int64_t bytes_after = 0;  // Once it is saved.
  // Of the worst output against the float model's, over the first `measured_samples` samples.
  std::optional<double> snr_db;
  std::string unmeasured_because;
  int64_t calibration_samples = 0;  // If 0, the measured sample was generated.
  int64_t measured_samples = 0;
  std::vector<Layer> layers;
};

struct Quantized {
  onnx::Model model;  // Shares the source's unchanged weights.
  Report report;
};

// Reads `calibration`, which only static_int8 requires, once.
Quantized quantize(onnx::Model source, const Options& options, const std::optional<Samples>& calibration);

// A failure leaves `output` as it was.
Report quantize_to_file(onnx::Model source, const std::filesystem::path& output, const Options& options,
                        const std::optional<Samples>& calibration);

}  // namespace nybble::quantize
